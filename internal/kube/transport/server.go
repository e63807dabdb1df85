package transport

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
)

// A Source answers the requests of one handover. It decides which parts belong to that.
type Source interface {
	Offer(ctx context.Context, wanted node.Part) (node.Offer, error)
	Changes(ctx context.Context, p node.Part, summary io.Reader, to io.Writer) error
	Verify(ctx context.Context, p node.Part, summary io.Reader) error
}

// A grant lets one peer make the requests of one handover.
type grant struct {
	peer   Key
	source Source
	// interrupt ends the latest request. It is guarded by the endpoint's lock.
	interrupt context.CancelFunc
	// turn is held during a request.
	turn sync.Mutex
}

// Grant serves a handover to the peer that has a key, until Revoke. It returns the port at which it listens. A grant
// for the same peer stays as it is. The key may be empty, and nobody is served then.
func (e *Endpoint) Grant(ctx context.Context, id store.HandoverID, peer Key, source Source) (port int, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.listener == nil {
		config := net.ListenConfig{KeepAliveConfig: keepAlive}
		if e.listener, err = config.Listen(ctx, "tcp", e.address); err != nil {
			return 0, fmt.Errorf("%w; the chart value moves.port chooses another port", err)
		}
		go e.serve(e.listener)
	}
	if g := e.grants[id]; g == nil {
		e.grants[id] = &grant{peer: peer, source: source, interrupt: func() {}}
	} else if g.peer != peer {
		g.interrupt()
		g.peer = peer
	}
	return e.listener.Addr().(*net.TCPAddr).Port, nil
}

// Revoke ends a grant and its request, if there are any. It returns at once, with a function that waits until that
// request has stopped.
func (e *Endpoint) Revoke(id store.HandoverID) (awaitStop func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	g := e.grants[id]
	if g == nil {
		return func() {}
	}
	g.interrupt()
	if delete(e.grants, id); len(e.grants) == 0 {
		_ = e.listener.Close() // It is not used again, whatever that says.
		e.listener = nil
	}
	return func() {
		g.turn.Lock()
		defer g.turn.Unlock()
	}
}

var errStranger = errors.New("its key is not that of a node to which this one has anything to send")

func (e *Endpoint) serve(listener net.Listener) {
	routes := http.NewServeMux()
	routes.HandleFunc("POST /v1/{handover}/{request}", e.handle)
	server := &http.Server{
		Handler: routes, ReadHeaderTimeout: 10 * time.Second, MaxHeaderBytes: 8 << 10,
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
	}
	server.SetKeepAlivesEnabled(false)
	_ = server.Serve(tls.NewListener(listener, &tls.Config{ // It ends when Revoke closes the listener.
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{e.certificate}, SessionTicketsDisabled: true,
		ClientAuth: tls.RequireAnyClientCert, VerifyConnection: e.checkPeer,
	}))
}

func (e *Endpoint) checkPeer(state tls.ConnectionState) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, g := range e.grants {
		if presents(state, g.peer) {
			return nil
		}
	}
	return errStranger
}

// admit returns the grant of a request, or nil. A peer makes one request at a time, so an earlier one is ended: it is
// from before a failure that this side has not noticed.
func (e *Endpoint) admit(r *http.Request, interrupt context.CancelFunc) *grant {
	e.mu.Lock()
	defer e.mu.Unlock()
	g := e.grants[store.HandoverID(r.PathValue("handover"))]
	if g == nil || !presents(*r.TLS, g.peer) {
		return nil
	}
	g.interrupt()
	g.interrupt = interrupt
	return g
}

func (e *Endpoint) handle(w http.ResponseWriter, r *http.Request) {
	ctx, interrupt := context.WithCancel(r.Context())
	defer interrupt()
	g := e.admit(r, interrupt)
	if g == nil {
		http.Error(w, "it has no such move for this node", http.StatusForbidden)
		return
	}
	g.turn.Lock()
	defer g.turn.Unlock()
	connection := http.NewResponseController(w)
	defer context.AfterFunc(ctx, func() { // Each fails only if the connection has gone already.
		_, _ = connection.SetReadDeadline(time.Now()), connection.SetWriteDeadline(time.Now())
	})()
	body := &limitedWriter{Writer: w, wait: limitOf(ctx, e.sending)}
	w.Header().Set("Trailer", failureTrailer)
	err := connection.EnableFullDuplex() // The summary comes in while the changes go out.
	if err == nil {
		err = answer(ctx, g.source, r, body)
	}
	if err != nil && body.written == 0 {
		http.Error(w, err.Error(), http.StatusConflict)
	} else if err != nil {
		w.Header().Set(failureTrailer, err.Error())
	}
}

func answer(ctx context.Context, source Source, r *http.Request, to io.Writer) (err error) {
	var part node.Part
	if err := errors.Join(ctx.Err(), json.Unmarshal([]byte(r.Header.Get(partHeader)), &part)); err != nil {
		return err
	}
	switch request := r.PathValue("request"); request {
	case offerRequest:
		var offer node.Offer
		if offer, err = source.Offer(ctx, part); err == nil {
			err = json.NewEncoder(to).Encode(offer)
		}
	case changesRequest:
		err = source.Changes(ctx, part, r.Body, to)
	case verifyRequest:
		err = source.Verify(ctx, part, r.Body)
	default:
		err = fmt.Errorf("this agent does not know the request %.40q; upgrade it", request)
	}
	if err == nil { // To close the connection on unread data could cost the peer the end of the answer.
		_, err = io.Copy(io.Discard, r.Body)
	}
	return err
}
