"""Derivative-free minimizers over the unit cube, with a fixed budget of cost evaluations."""

import math
from collections.abc import Callable, Generator

import numpy as np
from scipy.optimize import differential_evolution

from tactum.arrays import Floats

# An optimizer is a generator that yields the points to evaluate and is sent their costs.
Optimizer = Generator[Floats, float, None]
POPULATION_SIZE = 24
INERTIA_WEIGHT, ACCELERATION_COEFFICIENT = 0.7298, 1.49618  # the standard constriction coefficients
MAX_VELOCITY = 0.3  # per step, as a fraction of the cube's side
MODIFICATION_RATE = 0.5  # the probability that a bee also modifies each other coordinate
MAX_BEST_ATTRACTION = 1.5  # the maximum coefficient of the step toward the best source


def sample_initial_points(
    initial_point: Floats, point_count: int, rng: np.random.Generator
) -> Floats:
    """Return (point_count, dimensions) points: `initial_point`, then a Latin hypercube sample."""
    strata = rng.permuted(np.tile(np.arange(point_count - 1), (len(initial_point), 1)), axis=1).T
    return np.vstack([initial_point, (strata + rng.random(strata.shape)) / (point_count - 1)])


def run_particle_swarm(initial_point: Floats, rng: np.random.Generator) -> Optimizer:
    """Yield points indefinitely by particle swarm optimization; send each one's cost."""
    points = sample_initial_points(initial_point, POPULATION_SIZE, rng)
    velocities = rng.uniform(-MAX_VELOCITY, MAX_VELOCITY, points.shape)
    best_points, costs = points.copy(), np.full(POPULATION_SIZE, math.inf)
    while True:
        for index, (point, velocity) in enumerate(zip(points, velocities, strict=True)):
            if costs[index] < math.inf:
                cognitive, social = ACCELERATION_COEFFICIENT * rng.random((2, len(point)))
                cognitive_term = cognitive * (best_points[index] - point)
                social_term = social * (best_points[costs.argmin()] - point)
                unclipped_velocity = INERTIA_WEIGHT * velocity + (cognitive_term + social_term)
                velocity[:] = unclipped_velocity.clip(-MAX_VELOCITY, MAX_VELOCITY)
                point += velocity
                velocity[(point < 0) | (point > 1)] *= -0.5
                point.clip(0, 1, out=point)
            if (cost := (yield point.copy())) < costs[index]:
                best_points[index], costs[index] = point, cost


def run_bee_colony(initial_point: Floats, rng: np.random.Generator) -> Optimizer:
    """Yield points by artificial bee colony optimization, indefinitely; send each one's cost.

    Because the gains interact, each step modifies several coordinates of a candidate point at once,
    with a bias toward the lowest-cost candidate.
    """
    source_count, dimension_count = POPULATION_SIZE // 2, len(initial_point)
    sources = sample_initial_points(initial_point, source_count, rng)
    costs, failure_counts = np.empty(source_count), np.zeros(source_count, int)
    for index in range(source_count):
        costs[index] = yield sources[index].copy()

    def try_neighbor(index: int) -> Optimizer:
        """Yield a random neighbor of candidate point `index`, and keep it instead if it
        costs less.
        """
        source = sources[index]
        other = sources[(index + rng.integers(1, source_count)) % source_count]
        is_modified = rng.random(dimension_count) < MODIFICATION_RATE
        is_modified[rng.integers(dimension_count)] = True
        step = rng.uniform(-1, 1) * (source - other)
        step += rng.uniform(0, MAX_BEST_ATTRACTION) * (sources[costs.argmin()] - source)
        point = (source + is_modified * step).clip(0, 1)
        failure_counts[index] += 1
        if (cost := (yield point)) < costs[index]:
            sources[index], costs[index], failure_counts[index] = point, cost, 0

    while True:
        for employed in range(source_count):
            yield from try_neighbor(employed)
        # Fitness is by rank, since costs have no natural scale.
        fitness = source_count - costs.argsort().argsort()
        for onlooker in rng.choice(source_count, source_count, p=fitness / fitness.sum()):
            yield from try_neighbor(onlooker)
        if failure_counts[exhausted := failure_counts.argmax()] > source_count * dimension_count:
            sources[exhausted], failure_counts[exhausted] = rng.random(dimension_count), 0
            costs[exhausted] = yield sources[exhausted].copy()


OPTIMIZERS = {"pso": run_particle_swarm, "abc": run_bee_colony}
METHODS = (*OPTIMIZERS, "de")


def run_differential_evolution(
    cost_function: Callable[[Floats], float], initial_point: Floats, max_evaluations: int, seed: int
) -> tuple[float, Floats]:
    """Return the lowest cost and its point from SciPy's differential evolution.

    It starts from the same points as the particle swarm, and runs as many whole generations as fit
    in `max_evaluations`.
    """
    result = differential_evolution(
        cost_function,
        [(0, 1)] * len(initial_point),
        maxiter=max_evaluations // POPULATION_SIZE - 1,
        init=sample_initial_points(initial_point, POPULATION_SIZE, np.random.default_rng(seed)),
        tol=0,
        polish=False,
        rng=seed,
    )
    return float(result.fun), result.x


def minimize_cost(
    method: str,
    cost_function: Callable[[Floats], float],
    initial_point: Floats,
    max_evaluations: int,
    seed: int,
) -> tuple[float, Floats]:
    """Minimize `cost_function` over the unit cube; return the lowest cost and its point.

    `method` is one of `METHODS`. The result is deterministic for a given `seed`.
    """
    if method == "de":
        return run_differential_evolution(cost_function, initial_point, max_evaluations, seed)
    optimizer = OPTIMIZERS[method](initial_point, np.random.default_rng(seed))
    point, best = next(optimizer), (math.inf, initial_point)
    for _ in range(max_evaluations):
        if (cost := cost_function(point)) < best[0]:
            best = cost, point
        point = optimizer.send(cost)
    return best
