"""Random streams cannot be matched, so our hidden state is copied into the package's, and the same actions played."""

import gymnasium
import jax
import numpy as np
import popgym.envs
import pytest
from helpers import close, quickly

import jaxdaw
from jaxdaw.envs.registry import open_env
from jaxdaw.settings.popgym import LEVELS, OTHER_LONGEST, TASKS

EPISODES = 12


def player(env):
    """Compiled once for each shape of actions, which have a row for each episode."""

    def episode(key, actions):
        reset_key, key = jax.random.split(key)
        state, percept = env.reset(reset_key)

        def step(state, each):
            after, step = env.move(each[0], state, each[1])
            return after, (after.inner, step)

        return state.inner, percept, *jax.lax.scan(step, state, (jax.random.split(key, len(actions)), actions))[1]

    @quickly
    def episodes(actions):
        return jax.vmap(episode)(jax.random.split(jax.random.key(0), len(actions)), actions)

    return lambda actions: jax.device_get(episodes(actions))


def played(env, actions):
    return player(env)(actions)


def all_faces(layout):
    """The cards that were never turned take the faces that are left."""
    faces = np.array(layout.faces)
    faces[faces < 0] = np.repeat(np.arange(len(layout.left)), layout.left)
    return faces


class Rigged:
    """Stands in for the package's generator, to give the draws that ours made."""

    def __init__(self, task, start, last, shown):
        self.decks = [] if "CartPole" in task else list(last) if task == "CountRecall" else [last]
        self.start, self.wins, self.task = start, iter(shown), task

    def shuffle(self, order):
        cards = self.decks.pop(0)
        if self.task == "Concentration":
            cards = cards._replace(faces=all_faces(cards))
        size = len(cards.left)
        symbols = order // 4 % 13 if size == 13 else order % size
        dealt = cards.faces if self.task == "Concentration" else cards.dealt[::-1]
        assert sorted(symbols) == sorted(dealt)
        order[np.argsort(dealt, kind="stable")] = order[np.argsort(symbols, kind="stable")]

    def uniform(self, **_):
        return self.start

    def normal(self, _, sigma):
        return 0 * sigma

    def choice(self, *_, **__):
        return np.flatnonzero(self.start.mines)

    def random(self, *size, **_):
        return self.start.chances if size else 1 - next(self.wins)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("task", TASKS)
def test_each_step_matches_the_package(task, level):
    ours, theirs = open_env(f"popgym/{task}{level}"), getattr(popgym.envs, task + level)()
    longest = TASKS[task].longest(TASKS[task].options_at(level))
    assert (ours.env.observation_space, ours.env.action_space) == (theirs.observation_space, theirs.action_space)
    limit = theirs.episode_length if task == "Concentration" else theirs.max_episode_length
    assert longest == limit == (getattr(ours.env, "max_steps", None) or longest)
    play = player(ours)
    sizes = ours.spaces.action.sizes
    actions = np.random.default_rng(0).integers(sizes, size=(EPISODES, longest, len(sizes)), dtype=np.int32)
    if task == "MineSweeper":
        safe = [np.argwhere(~mines) for mines in play(actions)[0].mines]
        actions[0], actions[1] = safe[0], safe[1][0]
    if task == "Concentration":
        # It sees every card, and then turns them up in pairs.
        actions[0, : sizes[0], 0] = np.arange(sizes[0])
        faces = play(actions)[2].faces[0, -1]
        hidden = np.flatnonzero(np.repeat(faces[::2] != faces[1::2], 2))
        actions[0, sizes[0] :][: len(hidden), 0] = hidden[np.argsort(faces[hidden])]
    if task == "Battleship":
        actions[0, :12] = np.argwhere(play(actions)[0].ships[0])
    results, noise, outcomes = play(actions), [], []
    for episode in range(EPISODES):
        start, opening, states, steps = jax.tree.map(lambda leaf, row=episode: leaf[row], results)
        shown = np.column_stack(steps.reached.observation)
        theirs.np_random = Rigged(task, start, jax.tree.map(lambda leaf: leaf[-1], states), shown[:, 0])
        if task == "Battleship":
            theirs.place_ship = lambda *_, ships=start.ships: ships
        pairs = [(np.hstack(opening.observation), np.hstack([*np.atleast_1d(theirs.reset()[0])]))]
        for t, action in enumerate(actions[episode]):
            seen, reward, terminated, truncated, _ = theirs.step(action if len(sizes) > 1 else action.item())
            outcomes.append(
                ([steps.reached.reward[t], steps.terminated[t], steps.truncated[t]], [reward, terminated, truncated])
            )
            pairs.append((shown[t], np.ravel(seen)))
            if terminated or truncated:
                break
        assert terminated or (truncated and (episode or task not in ("Concentration", "Battleship")))
        noise += [mine - other for mine, other in pairs]
    close(*zip(*outcomes, strict=True))
    if "Noisy" in task:
        close(np.std(noise, axis=0)[0] / theirs.noise_sigma[0], 1, 0.08)
    else:
        close(noise, 0, 1e-4)
    assert np.ptp(ours.env.draw(jax.tree.map(lambda leaf: leaf[3], states))) > 0


def test_deals_and_wins_are_fair():
    dealt = played(open_env("popgym/RepeatFirstEasy"), np.zeros((4000, 51, 1), np.int32))[2].dealt[:, -1]
    close([(dealt[:, place, None] == np.arange(4)).mean(axis=0) for place in (0, 25, 51)], 0.25, 0.025)
    close((dealt[:, 1:] == dealt[:, :-1]).mean(), 12 / 51, 0.003)
    start, _, _, steps = played(open_env("popgym/MultiarmedBanditHard"), np.full((50, 600, 1), 3, np.int32))
    close(steps.reached.observation[0].mean(axis=1), start.chances[:, 3], 0.06)


def test_ships_lie_where_the_package_puts_them_as_often():
    options = {"board_size": 4, "ship_sizes": [3, 2]}
    ours = played(open_env("popgym/BattleshipEasy", options), np.zeros((6000, 1, 2), np.int32))[0].ships
    game = popgym.envs.Battleship(**options)
    theirs = np.array([game.reset(seed=seed) and game.board for seed in range(6000)], bool)
    assert {board.tobytes() for board in ours} == {board.tobytes() for board in theirs}
    close(ours.mean(axis=0), theirs.mean(axis=0), 0.025)


def test_the_t_maze_pays_for_the_cued_turn_and_charges_for_falling_behind():
    forward, up, back, down = range(4)
    plans = [[forward] * 4 + [up], [forward] * 4 + [down], [forward, back, forward, forward, forward], [up] * 5]
    _, opening, _, steps = played(open_env("TMaze", {"length": 4}), np.tile(np.int32(plans)[..., None], (100, 1, 1)))
    cues, rewards = opening.observation[0][:, 0], steps.reached.reward
    assert set(cues) == {-1, 1} and abs(cues.mean()) < 0.15
    assert (rewards[0::4].sum(axis=1) == (cues[0::4] > 0)).all() and (rewards[1::4, -1] == (cues[1::4] < 0)).all()
    close(rewards[2:4], [[0, -0.25, -0.25, -0.25, 0], [-0.25] * 4 + [0]])
    assert steps.reached.observation[0][0].tolist() == [[0, 0]] * 3 + [[0, 1]] * 2
    assert (steps.terminated == [False] * 4 + [True]).all()


def test_every_id_of_the_package_can_be_trained():
    ids = [name for name in gymnasium.registry if name.startswith("popgym-")]
    assert len(ids) == 42
    for name in ids:
        env = open_env(name)
        copy, task = env.make(), name.split("-")[1]
        copy.reset(seed=0)
        assert len(env.spaces.flatten(copy.step(copy.action_space.sample())[0], np)) == len(env.spaces.observation)
        for other, lengths in OTHER_LONGEST.items():
            if (level := task.removeprefix(other)) in LEVELS:
                inner = copy.unwrapped
                limit = getattr(inner, "max_episode_length", 0) or getattr(inner, "episode_length", 0)
                assert (limit or inner.deck.num_cards - 1) == lengths[LEVELS.index(level)]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("popgym/RepeatPreviousEasy", {"k": 52}, "k is 52"),
        ("popgym/CountRecallEasy", {"deck_type": "jokers"}, "deck_type is 'jokers'"),
        ("popgym/RepeatFirstEasy", {"decks": 2}, "Did you mean 'num_decks'"),
        ("popgym/ConcentrationEasy", {"deck_type": "suits"}, "one of: colors, ranks"),
        ("popgym/BattleshipEasy", {"board_size": 4}, "may not fit. Raise board_size"),
        ("TMaze", {"length": 0}, "length is 0"),
        ("popgym/RepeatFirst", {}, "Did you mean 'popgym/RepeatFirst"),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(jaxdaw.InputError, match=message):
        open_env(name, options)
