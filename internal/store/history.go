package store

import (
	"encoding/json"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/volume"
)

// These limit the events and driver calls that a node keeps, and the calls that one query returns.
const (
	keptEvents = 1000
	keptCalls  = 1000
	shownCalls = 12
)

// An Event is something that happened to an object. Repeats are counted.
type Event struct {
	Time    time.Time `json:"lastTimestamp"`
	Subject string    `json:"object"`
	Warning bool      `json:"warning"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
	Count   int       `json:"count"`
}

// Type returns the event's type, as Kubernetes has it.
func (e Event) Type() string {
	if e.Warning {
		return corev1.EventTypeWarning
	}
	return corev1.EventTypeNormal
}

// AddEvent records an event. Call it inside Update.
func (t Tx) AddEvent(e Event) error {
	key := volume.Digest(24, e.Subject, e.Reason, e.Message)
	e.Time, e.Count = time.Now(), 1
	if earlier, err := document[Event](t, key, "SELECT event FROM events WHERE key = ?", key); err == nil {
		e.Count += earlier.Count
	} else if !errors.Is(err, volume.ErrNotFound) {
		return err
	}
	if err := put(t, "REPLACE INTO events (event, key, subject) VALUES (?, ?, ?)", e, key, e.Subject); err != nil {
		return err
	}
	const prune = "DELETE FROM events WHERE seq <= (SELECT seq FROM events ORDER BY seq DESC LIMIT 1 OFFSET ?)"
	return t.exec(prune, keptEvents)
}

// Events reads the events of the given subjects, or of all, oldest first.
func (t Tx) Events(subjects ...string) ([]*Event, error) {
	if len(subjects) == 0 {
		return documents[Event](t, "SELECT event FROM events ORDER BY seq")
	}
	list, err := json.Marshal(subjects)
	if err != nil {
		return nil, err
	}
	const query = `SELECT event FROM events INDEXED BY events_subject
		WHERE subject IN (SELECT value FROM json_each(?)) ORDER BY seq`
	return documents[Event](t, query, string(list))
}

// AddCall records a call of a driver's executable. Call it inside Update.
func (t Tx) AddCall(id volume.ID, call volume.Call) error {
	if err := put(t, "INSERT INTO calls (call, volume, driver) VALUES (?, ?, ?)", call, id, call.Driver); err != nil {
		return err
	}
	return t.exec("DELETE FROM calls WHERE seq <= last_insert_rowid() - ?", keptCalls)
}

// CallsFor reads the last calls made for a volume, oldest first.
func (t Tx) CallsFor(id volume.ID) ([]*volume.Call, error) { return t.lastCalls("volume", string(id)) }

// CallsOf reads the last calls of a driver, oldest first.
func (t Tx) CallsOf(driver string) ([]*volume.Call, error) { return t.lastCalls("driver", driver) }

func (t Tx) lastCalls(field, value string) ([]*volume.Call, error) {
	query := "SELECT call FROM calls WHERE " + field + " = ? ORDER BY seq DESC LIMIT ?"
	calls, err := documents[volume.Call](t, query, value, shownCalls)
	slices.Reverse(calls)
	return calls, err
}
