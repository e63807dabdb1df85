// Package transport carries a handover from one agent to another, with HTTP over TLS 1.3.
//
// There is no certificate authority. Each agent makes a key when it starts, and publishes the public half in its own
// status. The controller tells each side of a handover the other's key, and no other is accepted. An agent listens
// only while it has something to send.
package transport

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/berth-storage/berth/internal/store"
)

// DefaultPort is where an agent listens unless it is told otherwise.
const DefaultPort = 9812

// The requests of a handover. Each is a POST to /v1/HANDOVER/REQUEST, with the part as JSON in partHeader.
const (
	offerRequest   = "offer"
	changesRequest = "changes"
	verifyRequest  = "verify"

	partHeader = "Berth-Part"
	// failureTrailer says why a stream ends early.
	failureTrailer = "Berth-Failure"
)

// keepAlive notices a peer that has lost its power within about twenty seconds.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 3 * time.Second, Count: 5}

// A Key is the public key of an agent, in base64.
type Key string

// An Endpoint is one agent's end of all of its handovers. It is safe for concurrent use.
type Endpoint struct {
	address     string
	certificate tls.Certificate
	key         Key
	// Each limit is shared by all handovers in its direction.
	sending, receiving *rate.Limiter

	mu     sync.Mutex
	grants map[store.HandoverID]*grant
	// listener is nil while there is no grant.
	listener net.Listener
}

// burst is the most that passes a limit at once.
const burst = 256 << 10

// NewEndpoint returns an endpoint with a new key. It will listen at an address, and will send and receive at most so
// many bytes each second, or any number if that is 0.
func NewEndpoint(address string, bytesPerSecond int64) (*Endpoint, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{} // Nothing in it is looked at but the key.
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, err
	}
	limit := rate.Inf
	if bytesPerSecond > 0 {
		limit = rate.Limit(bytesPerSecond)
	}
	return &Endpoint{
		address: address, key: keyOf(public), grants: map[store.HandoverID]*grant{},
		certificate: tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: private},
		sending:     rate.NewLimiter(limit, burst), receiving: rate.NewLimiter(limit, burst),
	}, nil
}

// Key returns the endpoint's public key.
func (e *Endpoint) Key() Key { return e.key }

func keyOf(public ed25519.PublicKey) Key { return Key(base64.StdEncoding.EncodeToString(public)) }

// presents reports whether the other side of a connection has presented a key. The handshake proves that it has the
// private half.
func presents(state tls.ConnectionState, key Key) bool {
	if len(state.PeerCertificates) == 0 {
		return false
	}
	public, isEd25519 := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey)
	return isEd25519 && keyOf(public) == key
}

// A limit waits until so many bytes, at most a burst, may pass.
type limit func(bytes int) error

func limitOf(ctx context.Context, limiter *rate.Limiter) limit {
	return func(bytes int) error { return limiter.WaitN(ctx, bytes) }
}

type limitedWriter struct {
	io.Writer
	wait limit
	// written counts the bytes so far.
	written int64
}

func (w *limitedWriter) Write(p []byte) (total int, err error) {
	for len(p) > total && err == nil {
		n := min(len(p)-total, burst)
		if err = w.wait(n); err == nil {
			n, err = w.Writer.Write(p[total : total+n])
			total, w.written = total+n, w.written+int64(n)
		}
	}
	return total, err
}
