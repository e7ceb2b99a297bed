"""benchdnn's `--matmul` language, of oneDNN v2.3 and v3.7: text to `Problem` and back.

tokens -> script -> Case -> lowering -> Problem -> writer -> text
"""
