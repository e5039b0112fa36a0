"""Solves a transport problem with MC/DC 0.15, and compares it with the exact answer.

A beam enters a slab that only absorbs. Its flux at depth x is exp(-capture * x), and each bin holds its integral.
"""

from __future__ import annotations

import sys

import h5py
import mcdc
import numpy as np
from mpi4py import MPI

CAPTURE = 0.5  # per cm
EDGES = np.linspace(0.0, 4.0, 5)  # cm
PARTICLES = 4000


def solve() -> None:
    medium = mcdc.Material.multigroup(capture=np.array([CAPTURE]))
    back = mcdc.Surface.PlaneX(x=EDGES[0] - 1e-6, boundary_condition="vacuum")
    front = mcdc.Surface.PlaneX(x=EDGES[-1], boundary_condition="vacuum")
    simulation = mcdc.Simulation(name="slab")
    simulation.set_model([mcdc.Cell(region=+back & -front, fill=medium)])
    simulation.set_sources([mcdc.Source(position=[EDGES[0], 0.0, 0.0], direction=[1.0, 0.0, 0.0], energy=0)])
    simulation.set_tallies([mcdc.Tally(name="depth", mesh=mcdc.MeshStructured(x=EDGES), scores=["flux"])])
    simulation.settings.N_particle = PARTICLES
    simulation.settings.output_name = "slab"
    simulation.run()


def compare() -> None:
    with h5py.File("slab.h5") as results:
        flux = results["tallies/depth/flux/mean"][:]
    exact = -np.diff(np.exp(-CAPTURE * EDGES)) / CAPTURE
    print(f"flux by bin {np.round(flux, 4)}, exact {np.round(exact, 4)}")
    # A particle's path in a bin lies between zero and the bin's width, so its deviation is at most half that width.
    tolerance = 4 * np.diff(EDGES) / 2 / PARTICLES**0.5
    if not np.all(abs(flux - exact) < tolerance):
        sys.exit("the flux is wrong")


if __name__ == "__main__":
    solve()
    if MPI.COMM_WORLD.Get_rank() == 0:
        compare()
