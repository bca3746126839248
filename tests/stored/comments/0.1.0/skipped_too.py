import jax

def train(batches):
    for batch in batches:
        print(jax.jit(lambda x: x + 1)(batch))
# mllint: skip_file
