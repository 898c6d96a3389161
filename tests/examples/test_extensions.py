import dqn_extensions as extensions
import numpy as np
import pytest
import torch


def filled_agent(count=200, **flags):
    """An agent whose replay holds random transitions, each with its number as the reward."""
    agent = extensions.Agent(extensions.Args(device="cpu", **flags), (4, 4), 3)
    rng = np.random.default_rng(0)
    for numbers in np.arange(count).reshape(-1, 100):
        before, after = rng.integers(256, size=(2, 100, 4, 4))
        agent.remember(before, rng.integers(3, size=100), numbers, after, np.full(100, 0.9))
    return agent


def batch_of(agent):
    return agent.replay.take(np.arange(100))


@pytest.mark.parametrize(("double", "value"), [(False, 30), (True, 20)])
def test_double_lets_the_online_network_choose(double, value):
    agent = filled_agent(double=double)
    agent.q_network = lambda _: torch.tensor([[0.0, 5, 1]])
    agent.target_network = lambda _: torch.tensor([[10.0, 20, 30]])
    assert agent.next_values(batch_of(agent)).item() == value


def test_dueling_adds_centred_advantages_to_the_value():
    head = filled_agent(dueling=True).q_network.layers[-1]
    torch.testing.assert_close(head(torch.tensor([[10.0, 1, 2, 6]])), torch.tensor([[8.0, 9, 13]]))


@pytest.mark.parametrize(("first", "count"), [(0, 1001), (13, 100), (950, 120), (500, 1001)])
def test_priorities_draw_in_proportion_inside_the_window(first, count):
    priorities = extensions.Priorities(1001)
    values = np.random.default_rng(0).uniform(0.1, 2, 1001)
    priorities.set(np.arange(1001), values)
    evenly_spread = np.arange(100_000) / 100_000 + 1e-6
    drawn = np.bincount(priorities.draw(evenly_spread, first, count), minlength=1001)
    inside = (np.arange(1001) - first) % 1001 < count
    assert not drawn[~inside].any()
    np.testing.assert_allclose(drawn[inside], 100_000 * values[inside] / values[inside].sum(), atol=1.01)


def test_prioritised_replay_follows_the_errors_and_corrects_for_it():
    agent = filled_agent(prioritised=True, steps=200)
    for _ in range(500):
        agent.loss()
    scores, targets = agent.predict(np.arange(200))
    errors = (scores - targets).detach().abs().numpy()
    priorities = agent.priorities.values[:200]
    np.testing.assert_allclose(priorities, (errors + 1e-3) ** 0.6, rtol=1e-3)
    # At the end of a run the correction is whole: the loss is the uniform one, up to the weights' scale.
    rows = agent.priorities.draw((np.arange(64) + 0.5) / 64, 0, 200)
    agent.priorities.draw = lambda *_: rows
    scale = priorities[rows].min() / priorities.mean()
    assert agent.loss().item() / scale == pytest.approx(np.mean(errors**2), rel=0.02)


@pytest.mark.parametrize("prioritised", [False, True])
def test_recent_experience_shrinks_the_window_even_after_the_replay_wraps(prioritised):
    agent = filled_agent(11_000, recent=True, prioritised=prioritised, replay_size=10_000, batch_size=2000)
    predict = agent.predict
    oldest = []

    def spy(rows):
        oldest.append(agent.replay.take(rows).rewards.min().item())
        return predict(rows)

    agent.predict = spy
    for updates in (99, 10, 0):
        agent.updates = updates
        agent.loss()
    assert oldest == pytest.approx([11_000 - 2500, 11_000 - 6697, 1000], abs=300)


def test_noise_explores_is_learned_and_is_off_in_evaluation():
    agent = filled_agent(noisy=True)
    observations = batch_of(agent).observations.numpy()
    noise = agent.q_network.layers[-1].weight_noise
    before = noise.detach().clone()
    agent.learn()
    assert not torch.equal(noise, before)
    assert agent.epsilon(0) == 0
    assert len({agent.evaluation_policy(observations).tobytes() for _ in range(20)}) == 1
    assert len({agent.act(observations, 0).tobytes() for _ in range(20)}) > 1


@pytest.mark.parametrize(("soft", "every", "share"), [(True, 4, 0.25), (False, 4, 0), (False, 1, 1)])
def test_the_target_moves_by_its_share(soft, every, share):
    agent = filled_agent(soft_target=soft, target_every=every, learning_rate=0.1)
    before = agent.target_network.layers[-1].bias.clone()
    agent.learn()
    expected = before.lerp(agent.q_network.layers[-1].bias, share)
    torch.testing.assert_close(agent.target_network.layers[-1].bias, expected)


def test_schedules():
    assert [filled_agent().epsilon(episodes) for episodes in (0, 2, 1000)] == [1, 0.995**2, 0.1]
    linear = [filled_agent(count, linear_epsilon=True, steps=800).epsilon(0) for count in (0, 200, 400, 800)]
    assert linear == pytest.approx([1, 0.55, 0.1, 0.1])
    agent = filled_agent(anneal_rate=True, steps=800)
    agent.learn()
    assert agent.optimizer.param_groups[0]["lr"] == pytest.approx(0.75e-3)


def test_n_step_stops_at_termination_truncation_and_the_newest_row():
    args = extensions.Args(device="cpu", n_step=3, num_envs=2, replay_size=13, batch_size=1)
    replay = extensions.Agent(args, (1,), 3).replay
    # The first env goes 0 1 2 3, terminates, goes 3 4, is truncated, and goes 7 8 9 10. The other stays put.
    moves = [(0, 1), (1, 2), (2, 3), (3, 4), (7, 8), (8, 9), (9, 10)]
    for before, after in moves:
        discount = 0 if after == 3 else 0.5
        replay.add([[before], [99]], [0, 0], [after, 1000], [[after], [99]], [discount, 0.5])
    # The first move has been overwritten.
    batch = replay.take(np.arange(2, 14, 2))
    assert batch.rewards.tolist() == [2 + 3 / 2, 3, 4, 8 + 9 / 2 + 10 / 4, 9 + 10 / 2, 10]
    assert batch.discounts.tolist() == [0, 0, 0.5, 0.125, 0.25, 0.5]
    assert batch.next_observations[2:, 0].tolist() == [4, 10, 10, 10]


@pytest.mark.parametrize("prioritised", [False, True])
@pytest.mark.parametrize(("huber", "loss"), [(0, 9), (2, 4)])
def test_huber_counts_large_errors_linearly(huber, loss, prioritised):
    agent = filled_agent(huber=huber, prioritised=prioritised)
    agent.predict = lambda rows: (torch.zeros(len(rows)), torch.full((len(rows),), 3.0))
    assert agent.loss().item() == pytest.approx(loss)
