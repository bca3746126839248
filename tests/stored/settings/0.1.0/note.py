import jax

def double(x):
    return 2 * x

def train(batches):
    for batch in batches:
        print(jax.vmap(double)(batch))
