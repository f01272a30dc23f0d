package link

import (
	"context"
	"time"
)

// inbox reads a stream in the background, since gRPC cannot time out a read.
type inbox[R request] struct {
	messages <-chan R
	takers   chan<- func(R) bool
	ctx      context.Context //nolint:containedctx // The stream's own.
	// reading also ends when the peer has said its last.
	reading context.Context //nolint:containedctx // The same.
}

func newInbox[R request](stream context.Context, receive func() (R, error)) inbox[R] {
	messages, takers := make(chan R), make(chan func(R) bool, 1)
	reading, end := context.WithCancel(stream)
	go func() {
		defer end()
		defer close(messages)
		take := func(R) bool { return false }
		for {
			message, err := receive()
			if err != nil {
				return
			}
			for delivered := take(message); !delivered; {
				select {
				case messages <- message:
					delivered = true
				case take = <-takers:
					delivered = take(message)
				case <-stream.Done():
					return
				}
			}
		}
	}()
	return inbox[R]{messages: messages, takers: takers, ctx: stream, reading: reading}
}

// intercept, which may be called once, offers messages to take in the goroutine that reads them. Those that it declines
// are delivered as before. Among thousands of streams, another goroutine for each costs more than the work that it would do.
func (in inbox[R]) intercept(take func(R) bool) { in.takers <- take }

// next returns the next message, or the zero one after a timeout, an expulsion or the end of the stream.
func (in inbox[R]) next(timeout time.Duration, expelled <-chan struct{}) (message R) {
	select {
	case message = <-in.messages:
	case <-time.After(timeout):
	case <-expelled:
	}
	return message
}
