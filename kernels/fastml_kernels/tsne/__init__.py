"""t-SNE (van der Maaten and Hinton, 2008): points y that minimise KL(P ‖ Q).

P holds the rows' affinities. Q is Student's kernel w on the pairs of points, over its sum Z:

    aᵢⱼ = 1 + |yᵢ − yⱼ|² / ν,    wᵢⱼ = aᵢⱼ^(−(ν + 1) / 2),    qᵢⱼ = wᵢⱼ / Z

It has ν = max(n_components − 1, 1) degrees of freedom. The gradient at yᵢ is

    (2ν + 2) / ν · (Σⱼ pᵢⱼ·(yᵢ − yⱼ) / aᵢⱼ  −  Σⱼ wᵢⱼ·(yᵢ − yⱼ) / aᵢⱼ / Z)

The first sum is the *attraction*, and the second the *repulsion*.
"""
