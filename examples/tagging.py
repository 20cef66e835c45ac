"""Tag each roll of a die as fair or loaded, with a hidden Markov model and with a CRF."""

import numpy as np
from matplotlib import pyplot

from fastml.crf import CRF
from fastml.hmm import CategoricalHMM

casino = CategoricalHMM(2)
casino.startprob_, casino.transmat_ = [1, 0], [[0.97, 0.03], [0.06, 0.94]]
casino.emissionprob_ = [[1 / 6] * 6, [0.08] * 5 + [0.6]]
rolls, states = casino.sample(20_300, random_state=0)
known, new = slice(20_000), slice(20_000, None)

chain = CategoricalHMM(2).fit(rolls[known], states=states[known])
faces = np.eye(6)[rolls[:, 0]]
field = CRF().fit(faces[known], states[known], lengths=[20_000])
beliefs = {
    "HMM": chain.predict_proba(rolls[new])[:, 1],
    "CRF": field.predict_marginals(faces[new], lengths=[300])[:, 1],
}

_, ax = pyplot.subplots(figsize=(11, 3), layout="constrained")
ax.fill_between(range(300), states[new], step="mid", color="0.88", label="loaded")
for name, belief in beliefs.items():
    print(f"{name}: accuracy {np.mean((belief > 0.5) == states[new]):.2f}")
    ax.plot(belief, label=name)
ax.set(xlabel="Roll", ylabel="P(loaded)")
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
pyplot.savefig("tagging.png")
