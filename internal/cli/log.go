package cli

import (
	"log/slog"
	"os"

	"k8s.io/klog/v2"
)

// Berth logs each decision to create, delete, wipe or force, with its reason. The daemons always show that log.
// Other commands show it only with --verbose, since people and scripts read their output.

func hideLog() { slog.SetDefault(slog.New(slog.DiscardHandler)) }

func showLog() {
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)))
	klog.SetSlogLogger(slog.Default())
}
