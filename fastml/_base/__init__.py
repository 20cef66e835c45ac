"""What all estimators share: parameters, input, fitted state."""

from sklearn import get_config, set_config

from fastml_kernels.runtime.threads import inherit_setting

# scikit-learn's configuration belongs to a thread, and users' estimators run on the pool's.
inherit_setting(get_config, lambda config: set_config(**config))
