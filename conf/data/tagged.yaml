type: tagged
inputs: ${oc.select:model.inputs,words}  # a graph gets the inputs that it names
