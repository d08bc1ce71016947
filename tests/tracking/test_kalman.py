import numpy as np
import pytest

from detcli.tracking import kalman


def test_the_filter_is_kalmans_in_matrix_form():
    random = np.random.default_rng(0)
    jitter = kalman._MEASUREMENT_NOISE[0] ** 2
    ours = kalman.KalmanFilter.initiate(np.array([[0.0, 0, 20, 20]]))
    state, spread = np.array([10.0, 0]), np.diag([jitter, kalman._INITIAL_SPEED[0] ** 2])
    for gap, x in zip(random.uniform(0.01, 0.5, 20), random.normal(0, 9, 20), strict=True):
        ours = ours.predict(gap).update(np.array([0]), np.array([[x - 10, 0, x + 10, 20]]))
        step = np.array([[1, gap], [0, 1]])
        push = kalman._ACCELERATION[0] ** 2 + kalman._TURNING[0] ** 2 * abs(state[1] / 20) ** 3
        noise = push * np.array([[gap**3 / 3, gap**2 / 2], [gap**2 / 2, gap]])
        state, spread = step @ state, step @ spread @ step.T + noise
        gain = spread[:, 0] / (spread[0, 0] + jitter)
        state, spread = state + gain * (x - state[0]), spread - np.outer(gain, spread[0])
        assert [ours.values[0, 0], ours.speeds[0, 0]] == pytest.approx(state)
