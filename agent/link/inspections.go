package link

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

// Inspector writes the answer to an inspection. It must return once ctx ends.
type Inspector func(ctx context.Context, asked *onboardingv1.Inspection, out io.Writer) error

// inspections are those under way on one link.
type inspections struct {
	inspect Inspector
	outputs chan *onboardingv1.InspectionOutput

	mu   sync.Mutex
	open map[uint64]*answer
}

func newInspections(inspect Inspector) *inspections {
	// The room is for refusals, which the link's reader makes and must not wait for.
	return &inspections{inspect: inspect, outputs: make(chan *onboardingv1.InspectionOutput, 1), open: map[uint64]*answer{}}
}

func (i *inspections) start(link context.Context, asked *onboardingv1.Inspection) {
	id := asked.GetId()
	i.mu.Lock()
	defer i.mu.Unlock()
	if err := i.refusal(id); err != nil {
		select {
		case i.outputs <- ending(id, err):
		default:
		}
		return
	}
	ctx, cancel := context.WithTimeout(link, onboardingv1.MaxInspectionTime)
	a := &answer{ctx: ctx, cancel: cancel, id: id, outputs: i.outputs, unreceipted: make(chan struct{}, onboardingv1.InspectionWindow)}
	i.open[id] = a
	go func() {
		err := i.inspect(ctx, asked, a)
		cancel()
		select {
		case i.outputs <- ending(id, err):
		case <-link.Done():
		}
		i.mu.Lock()
		defer i.mu.Unlock()
		delete(i.open, id)
	}()
}

func (i *inspections) refusal(id uint64) error {
	switch {
	case i.inspect == nil:
		return errors.New("the host's owner has turned inspection off")
	// Twice the plane's limit, since the plane does not count those that are ending.
	case len(i.open) >= 2*onboardingv1.MaxInspections || i.open[id] != nil:
		return errors.New("the host is busy with other inspections; try again")
	}
	return nil
}

func ending(id uint64, err error) *onboardingv1.InspectionOutput {
	output := &onboardingv1.InspectionOutput{Id: id, Done: true}
	if err != nil {
		// Text that is not UTF-8 could not be sent, and would end the link.
		output.Error = strings.ToValidUTF8(fmt.Sprintf("%.1000s", err), "")
	}
	return output
}

func (i *inspections) hear(receipt *onboardingv1.InspectionReceipt) {
	i.mu.Lock()
	defer i.mu.Unlock()
	switch a := i.open[receipt.GetId()]; {
	case a == nil:
	case receipt.GetCancel():
		a.cancel()
	default:
		select {
		case <-a.unreceipted:
		default:
		}
	}
}

// answer is the writer of one inspection. It waits while the plane has not passed on what was written before.
type answer struct {
	ctx         context.Context
	cancel      context.CancelFunc
	id          uint64
	outputs     chan<- *onboardingv1.InspectionOutput
	unreceipted chan struct{}
	written     int
}

func (a *answer) Write(data []byte) (int, error) {
	a.written += len(data)
	if a.written > onboardingv1.MaxInspectionOutput {
		return 0, fmt.Errorf("the output has reached its limit of %d MiB", onboardingv1.MaxInspectionOutput>>20)
	}
	for piece := range slices.Chunk(data, onboardingv1.InspectionPiece) {
		select {
		case a.unreceipted <- struct{}{}:
		case <-a.ctx.Done():
			return 0, a.ctx.Err()
		}
		select {
		case a.outputs <- &onboardingv1.InspectionOutput{Id: a.id, Data: bytes.Clone(piece)}:
		case <-a.ctx.Done():
			return 0, a.ctx.Err()
		}
	}
	return len(data), nil
}
