"""Types to be folded into the catalogue."""

TYPES: dict[str, dict[str, str]] = {
    "block": {
        "encoder_decoder": "rnnlab.nn.encoder_decoder:EncoderDecoder",
        "attention": "rnnlab.nn.attention:Attention",
        "glimpse_network": "rnnlab.nn.glimpse:GlimpseNetwork",
        "glimpse_sensor": "rnnlab.nn.glimpse:GlimpseSensor",
    },
    "data": {
        "pairs": "rnnlab.data.pairs:PairData",
        "images": "rnnlab.data.images:ImageData",
        "adding": "rnnlab.data.memory_tests:AddingData",
        "copying": "rnnlab.data.memory_tests:CopyingData",
    },
    "task": {
        "seq2seq": "rnnlab.tasks.seq2seq:Seq2Seq",
        "glimpse": "rnnlab.tasks.glimpse:Glimpse",
        "adding": "rnnlab.tasks.memory_tests:Adding",
        "copying": "rnnlab.tasks.memory_tests:Copying",
    },
    "scheduler": {},
}
