package attachdetach

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/berth-storage/berth/internal/attach"
)

// errPending means that a call has been passed on, and that a watch will bring the answer.
var errPending = errors.New("not answered yet")

// carryOut takes a key's present call as far as it can go.
func (c *Controller) carryOut(ctx context.Context, key attach.Key) error {
	var j *job
	c.mu.Lock()
	if l := c.links[key]; l != nil {
		j = l.job
	}
	c.mu.Unlock()
	if j == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	inUse, err := c.perform(ctx, j)
	if errors.Is(err, errPending) {
		return nil
	} else if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		c.queue.Add(key) // the agent wrote first, which is what the condition is for
		return nil
	}
	answer := attach.Finished{Call: j.Call, InUse: inUse}
	if err != nil {
		answer.Problem = err.Error()
		c.meters.errors.WithLabelValues(string(j.Verb)).Inc()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if l := c.links[key]; l != nil && l.job == j {
		l.job = nil
		delete(c.awaited, l.attachmentName(key.Node))
	}
	c.step(answer)
	return nil
}

func (c *Controller) perform(ctx context.Context, j *job) (inUse bool, err error) {
	switch j.Verb {
	case attach.Attach:
		return false, c.attach(ctx, j)
	case attach.Withdraw:
		if j.kind == ownKind {
			return c.withdrawRecord(ctx, j)
		}
		return c.list(ctx, j.Key, nil)
	case attach.Force:
		if j.kind != ownKind && !j.withdrawn {
			if _, err := c.list(ctx, j.Key, nil); err != nil {
				return false, err
			}
			j.withdrawn = true
		}
	case attach.Detach:
	}
	switch {
	case j.kind == kubeletKind:
		return false, nil
	case j.kind == csiKind:
		return false, c.deleteAttachment(ctx, j)
	case j.Verb == attach.Force:
		return false, c.revokeRecord(ctx, j)
	}
	return false, c.detachRecord(ctx, j)
}

func (c *Controller) attach(ctx context.Context, j *job) (err error) {
	var device string
	switch j.kind {
	case ownKind, flexKind:
		device, err = c.attachRecord(ctx, j)
	case csiKind:
		err = c.createAttachment(ctx, j)
	case kubeletKind:
	}
	if err == nil && j.kind != ownKind {
		_, err = c.list(ctx, j.Key, &device)
	}
	return err
}
