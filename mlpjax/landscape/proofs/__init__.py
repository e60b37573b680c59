"""Proofs, in ball arithmetic, about an MLP's critical points and its global minimum."""

from mlpjax.landscape.proofs.branch_and_bound import GlobalProof, certify_global
from mlpjax.landscape.proofs.files import write_proofs
from mlpjax.landscape.proofs.krawczyk import Proof, certify, certify_many

__all__ = ["GlobalProof", "Proof", "certify", "certify_global", "certify_many", "write_proofs"]
