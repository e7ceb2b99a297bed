"""benchdnn's `--matmul` language, of oneDNN v2.3 to v3.13: text to `Problem` and back.

tokens -> script -> Case -> lowering -> Problem -> writer -> text
"""
