"""The Q-loss that DQN, Tandem DQN and the recurrent Q-learners share. Start at `protocol.py`."""
