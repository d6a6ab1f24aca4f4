"""Models, each written for tossup, for nutpie and for NumPyro.

Given a model's name and its data, each sampler compiles what it must, and gives a function that warms up and makes
10,000 draws, with axes (chain, draw, ...). As a script, this makes one answer: ``samplers.py SAMPLER MODEL DATA.npz``.
"""

import os
import sys

import numpy as np

CHAINS, WARMUP, DRAWS = 4, 1000, 2500


def by_tossup(name, data):
    import tossup as ts

    def schools(m, y, errors):
        mu, tau = m.simulate("mu", ts.Normal(0, 5)), m.simulate("tau", ts.HalfCauchy(5))
        m.observe(y, ts.Normal(mu + tau * m.simulate("z", ts.Normal(0, 1), size=len(y)), errors))

    def linear(m, x, y):
        beta = m.simulate("beta", ts.Normal(0, 1000), size=x.shape[1])
        m.observe(y, ts.Normal(beta @ x.T, m.simulate("sigma", ts.HalfCauchy(2.5))))

    def groups(m, successes, trials):
        mean, size = m.simulate("mean", ts.Uniform(0, 1)), m.simulate("spread", ts.Uniform(0, 2)) ** -2
        rates = m.simulate("rates", ts.Beta(mean * size, (1 - mean) * size), size=len(trials))
        m.observe(successes, ts.Binomial(trials, rates))

    def logistic(m, x, y):
        m.observe(y, ts.Bernoulli(logits=m.simulate("beta", ts.Normal(0, 5), size=x.shape[1]) @ x.T))

    def media(m, lagged, y):
        decay, half = m.simulate("decay", ts.Beta(2, 2), size=4), m.simulate("half", ts.Beta(2, 2), size=4)
        slope, effect = m.simulate("slope", ts.Gamma(8, 5), size=4), m.simulate("effect", ts.HalfNormal(1), size=4)
        weights = decay[:, :, None] ** np.arange(8)
        stock = np.einsum("tcl,pcl->ptc", lagged, weights / weights.sum(axis=2, keepdims=True))
        response = 1 / (1 + (stock / half[:, None]) ** -slope[:, None])
        mean = m.simulate("base", ts.Normal(0, 2)) + (response * effect[:, None]).sum(axis=2)
        m.observe(y, ts.Normal(mean, m.simulate("sigma", ts.HalfNormal(1))))

    model = locals()[name]

    def sample(seed):
        values = ts.infer(model, data=data, rng=seed).values
        return {name: draws.reshape(CHAINS, DRAWS, *draws.shape[1:]) for name, draws in values.items()}

    return sample


def by_nutpie(name, data):
    import nutpie
    import pymc as pm

    def schools(y, errors):
        effects = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", 0, 1, shape=len(y))
        pm.Normal("y", effects, errors, observed=y)

    def linear(x, y):
        pm.Normal("y", x @ pm.Normal("beta", 0, 1000, shape=x.shape[1]), pm.HalfCauchy("sigma", 2.5), observed=y)

    def groups(successes, trials):
        mean, size = pm.Uniform("mean", 0, 1), pm.Uniform("spread", 0, 2) ** -2
        rates = pm.Beta("rates", mean * size, (1 - mean) * size, shape=len(trials))
        pm.Binomial("y", trials, rates, observed=successes)

    def logistic(x, y):
        pm.Bernoulli("y", logit_p=x @ pm.Normal("beta", 0, 5, shape=x.shape[1]), observed=y)

    def media(lagged, y):
        decay, half = pm.Beta("decay", 2, 2, shape=4), pm.Beta("half", 2, 2, shape=4)
        slope, effect = pm.Gamma("slope", 8, 5, shape=4), pm.HalfNormal("effect", 1, shape=4)
        weights = decay[:, None] ** np.arange(8)
        stock = (lagged * (weights / weights.sum(axis=1, keepdims=True))).sum(axis=2)
        mean = pm.Normal("base", 0, 2) + (effect / (1 + (stock / half) ** -slope)).sum(axis=1)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=y)

    with pm.Model() as model:
        locals()[name](**data)
    compiled = nutpie.compile_pymc_model(model)

    def sample(seed):
        trace = nutpie.sample(compiled, draws=DRAWS, chains=CHAINS, cores=1, seed=seed, progress_bar=False)
        return {variable.name: trace.posterior[variable.name].to_numpy() for variable in model.free_RVs}

    return sample


def by_numpyro(name, data):
    """In single precision, as by default. The regressions, whose coefficients correlate, get a dense metric."""
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    import jax
    from numpyro import distributions as dist
    from numpyro import infer, sample

    def schools(y, errors):
        mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
        sample("y", dist.Normal(mu + tau * sample("z", dist.Normal(0, 1).expand([len(y)])), errors), obs=y)

    def linear(x, y):
        beta = sample("beta", dist.Normal(0, 1000).expand([x.shape[1]]))
        sample("y", dist.Normal(x @ beta, sample("sigma", dist.HalfCauchy(2.5))), obs=y)

    def groups(successes, trials):
        mean, size = sample("mean", dist.Uniform(0, 1)), sample("spread", dist.Uniform(0, 2)) ** -2
        rates = sample("rates", dist.Beta(mean * size, (1 - mean) * size).expand([len(trials)]))
        sample("y", dist.Binomial(trials, rates), obs=successes)

    def logistic(x, y):
        sample("y", dist.Bernoulli(logits=x @ sample("beta", dist.Normal(0, 5).expand([x.shape[1]]))), obs=y)

    def media(lagged, y):
        decay, half = (sample(name, dist.Beta(2, 2).expand([4])) for name in ("decay", "half"))
        slope, effect = sample("slope", dist.Gamma(8, 5).expand([4])), sample("effect", dist.HalfNormal(1).expand([4]))
        weights = decay[:, None] ** np.arange(8)
        stock = (lagged * (weights / weights.sum(axis=1, keepdims=True))).sum(axis=2)
        mean = sample("base", dist.Normal(0, 2)) + (effect / (1 + (stock / half) ** -slope)).sum(axis=1)
        sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(1))), obs=y)

    kernel = infer.NUTS(locals()[name], dense_mass=name in ("linear", "logistic", "media"))

    def chain(key):
        mcmc = infer.MCMC(kernel, num_warmup=WARMUP, num_samples=DRAWS, progress_bar=False)
        mcmc.run(key, **data)
        return mcmc.get_samples()

    def keys(seed):
        return jax.random.split(jax.random.key(seed), CHAINS)

    compiled = jax.jit(lambda keys: jax.lax.map(chain, keys)).lower(keys(0)).compile()
    return lambda seed: jax.device_get(compiled(keys(seed)))


if __name__ == "__main__":
    sampler, model, file = sys.argv[1:]
    draws = globals()[sampler](model, dict(np.load(file)))(1)
    print(sum(values.mean() for values in draws.values()))
