// Package logdedup keeps the Kubernetes libraries from flooding the log, which
// they do with one error for each host and retry while the API server is down.
package logdedup

import (
	"context"
	"log/slog"
	"regexp"
	"sync"
	"time"
)

const (
	interval = 30 * time.Second
	// maxMessages bounds the memory of a library that words each message differently.
	maxMessages = 256
)

// Handler passes each kind of warning or error on once in an interval, with the number
// that it held back. The libraries' other lines show only when debugging.
type Handler struct {
	next slog.Handler
	seen *history
	// controller is that of the attributes so far.
	controller string
}

type history struct {
	mu       sync.Mutex
	messages map[string]*repeats
}

type repeats struct {
	shown time.Time
	held  int
}

// New returns a handler that writes to next.
func New(next slog.Handler) Handler {
	return Handler{next: next, seen: &history{messages: map[string]*repeats{}}}
}

// Enabled implements slog.Handler.
func (h Handler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level) && (level >= slog.LevelWarn || h.next.Enabled(ctx, slog.LevelDebug))
}

// Handle implements slog.Handler.
func (h Handler) Handle(ctx context.Context, record slog.Record) error {
	if record.Level >= slog.LevelWarn {
		held, due := h.seen.note(h.kindOf(record), record.Time)
		if !due {
			return nil
		}
		if held > 0 {
			record = record.Clone()
			record.AddAttrs(slog.Int("repeated", held))
		}
	}
	return h.next.Handle(ctx, record)
}

// particular matches what differs between hosts that fail for one reason: quoted names and URLs, and words with a digit.
var particular = regexp.MustCompile(`"[^"]*"|\S*\d\S*`)

// kindOf tells failures apart. controller-runtime gives them all one message.
func (h Handler) kindOf(record slog.Record) string {
	kind := h.controller + " " + record.Message
	record.Attrs(func(attr slog.Attr) bool {
		if attr.Key == "err" || attr.Key == "error" {
			kind += " " + particular.ReplaceAllString(attr.Value.String(), "")
		}
		return true
	})
	return kind
}

// WithAttrs implements slog.Handler.
func (h Handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, attr := range attrs {
		if attr.Key == "controller" {
			h.controller = attr.Value.String()
		}
	}
	h.next = h.next.WithAttrs(attrs)
	return h
}

// WithGroup implements slog.Handler.
func (h Handler) WithGroup(name string) slog.Handler {
	h.next = h.next.WithGroup(name)
	return h
}

func (h *history) note(message string, now time.Time) (held int, due bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if last := h.messages[message]; last != nil {
		if now.Sub(last.shown) < interval {
			last.held++
			return 0, false
		}
		held = last.held
	} else if len(h.messages) >= maxMessages {
		clear(h.messages)
	}
	h.messages[message] = &repeats{shown: now}
	return held, true
}
