import numpy as np

from fastml_kernels.linalg.linear_outputs import linear_outputs


def test_chunks_whose_results_differ_in_dtype_are_promoted():
    X = np.ones((200_000, 2))
    X[-1] = 1e100

    def narrowed(outputs):
        return outputs.T.astype(np.float32 if outputs.max() < 1e38 else np.float64)

    found = linear_outputs(X, np.eye(2), narrowed, origin=np.zeros(2))
    np.testing.assert_array_equal(found, X, strict=True)
