"""What several families share: kernel machines, tree models, distance metrics, and more."""
