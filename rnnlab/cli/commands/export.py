"""Write a trained run as ONNX, and check it in onnxruntime.

NAME.onnx takes any length and batch size. Beside it go NAME.step.onnx, one step with the state
in and out, and NAME.json, with the vocabulary or scalers and what each input and output is.

example:
  rnnlab export outputs/my_run model.onnx
"""

from argparse import ArgumentParser, Namespace

from rnnlab.cli.arguments import add_overrides, add_run
from rnnlab.cli.table import print_table


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("file", metavar="FILE.onnx", help="the file to write")
    add_overrides(parser, "plugins=[FILE] for a run that needs them")


def run(arguments: Namespace) -> int:
    from rnnlab.run.export import export_run

    result = export_run(arguments.folder, arguments.file, arguments.overrides)
    for path, description in result.files.items():
        print(path)
        rows = [
            ["", side[:-4], name, port["dtype"], f"[{', '.join(map(str, port['shape']))}]"]
            for side in ("inputs", "outputs")
            for name, port in description[side].items()
        ]
        print_table(rows)
    if result.no_step:
        print(f"No single-step form: {result.no_step}.")
    print(f"{result.description} describes these, and holds what was fitted to the data.")
    print(f"onnxruntime agrees with the model, to a relative error of {result.error:.0e}.")
    return 0
