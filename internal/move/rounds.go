package move

import "time"

// CaughtUp reports whether a move should stop its pods after a round: little is left, or more rounds would not leave
// less. It is given the number of that round, the bytes that it sent and those that the round before it sent.
func CaughtUp(round, sent, sentBefore int64) bool {
	const little, mostRounds = 16 << 20, 8
	return sent <= little || round >= mostRounds || round > 1 && sent > sentBefore/4*3
}

// Pause returns how long a move that has caught up rests after a round. It may wait for days, and so spends at most a
// tenth of that time copying.
func Pause(lastRound time.Duration) time.Duration { return max(30*time.Second, 10*lastRound) }
