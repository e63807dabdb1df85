package node

import (
	"fmt"
	"maps"
	"sync"
	"time"
)

// This file keeps a daemon from stalling a volume's writers again and again, for a snapshot or a clone that keeps
// failing. Whoever retries gets the last failure instead, until the next try is due.

const (
	// harmlessStall is so short that it may be repeated at each retry.
	harmlessStall = 250 * time.Millisecond
	// The rest between two tries doubles from the first of these to the second.
	shortestRest, longestRest = time.Minute, time.Hour
)

// A failedTry has kept writers waiting in vain.
type failedTry struct {
	err  error
	rest time.Duration
	next time.Time
}

// stalls remembers the failed tries of one process. Its zero value is ready for use.
type stalls struct {
	mu     sync.Mutex
	failed map[string]failedTry
}

// spare calls try, which tells how long it has kept writers waiting, unless the work with that key is resting.
func (s *stalls) spare(key string, try func(stalled *time.Duration) error) error {
	last := s.last(key)
	if time.Now().Before(last.next) {
		return fmt.Errorf("%w; to spare the writers, the next try is not before %s", last.err,
			last.next.Format(time.RFC3339))
	}
	var stalled time.Duration
	err := try(&stalled)
	if err != nil && stalled > harmlessStall {
		rest := min(max(2*last.rest, shortestRest), longestRest)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.failed[key] = failedTry{err, rest, time.Now().Add(rest)}
	}
	return err
}

// last returns the last failed try with that key. It forgets the work that nobody has retried.
func (s *stalls) last(key string) failedTry {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failed == nil {
		s.failed = map[string]failedTry{}
	}
	maps.DeleteFunc(s.failed, func(_ string, f failedTry) bool { return time.Since(f.next) > longestRest })
	return s.failed[key]
}
