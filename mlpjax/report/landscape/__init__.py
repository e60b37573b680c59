"""Pictures of a landscape. Each `plot_` function takes matplotlib axes and returns them."""

from mlpjax.report.landscape.curvature import plot_density, plot_sharpness, plot_spectrum
from mlpjax.report.landscape.maps import (
    plot_basin_map,
    plot_basin_shares,
    plot_disconnectivity,
    plot_global_proof,
    plot_loss_against_index,
)
from mlpjax.report.landscape.pages import render_exploration
from mlpjax.report.landscape.paths import plot_bifurcations, plot_plateaus, plot_transition_path
from mlpjax.report.landscape.sections import (
    plot_barrier,
    plot_off_plane,
    plot_shadow,
    plot_shadow_losses,
    plot_slice,
)

__all__ = [
    "plot_barrier",
    "plot_basin_map",
    "plot_basin_shares",
    "plot_bifurcations",
    "plot_density",
    "plot_disconnectivity",
    "plot_global_proof",
    "plot_loss_against_index",
    "plot_off_plane",
    "plot_plateaus",
    "plot_shadow",
    "plot_shadow_losses",
    "plot_sharpness",
    "plot_slice",
    "plot_spectrum",
    "plot_transition_path",
    "render_exploration",
]
