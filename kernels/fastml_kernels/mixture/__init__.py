"""Mixture models fitted by EM, and the Gaussians that HMMs and segmentation use too."""
