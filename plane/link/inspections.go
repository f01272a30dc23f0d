package link

import (
	"context"
	"errors"
	"fmt"
	"sync"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

var errLinkEnded = errors.New("the host's link has ended; try again once `onboarding-plane hosts` shows it as connected")

// inspections are those under way on one link. The link never waits for their readers.
type inspections struct {
	// outbox has messages for the link to send, until ended is closed.
	outbox chan *onboardingv1.LinkResponse
	ended  <-chan struct{}

	mu     sync.Mutex
	lastID uint64
	open   map[uint64]chan *onboardingv1.InspectionOutput
}

func newInspections(ended <-chan struct{}) *inspections {
	return &inspections{outbox: make(chan *onboardingv1.LinkResponse), ended: ended}
}

// take passes on a piece of output, and reports whether it was awaited and had room.
func (i *inspections) take(output *onboardingv1.InspectionOutput) bool {
	if output == nil {
		return false
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	pieces := i.open[output.GetId()]
	select {
	case pieces <- output:
		return true
	default:
		// The host has sent more than it may. What follows would be an answer with a gap.
		if pieces != nil {
			close(pieces)
			delete(i.open, output.GetId())
		}
		return false
	}
}

// run has the host carry out an inspection, and gives its output to write.
func (i *inspections) run(ctx context.Context, asked *onboardingv1.Inspection, write func([]byte) error) error {
	pieces, err := i.add(asked)
	if err != nil {
		return err
	}
	defer i.remove(asked.GetId())
	i.send(&onboardingv1.LinkResponse{Message: &onboardingv1.LinkResponse_Inspection{Inspection: asked}})
	for total := 0; ; i.sendReceipt(asked.GetId(), false) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-i.ended:
			return errLinkEnded
		case output, open := <-pieces:
			// An empty piece counts too, or a host could send them without end.
			switch total += max(len(output.GetData()), 64); {
			case !open, total > onboardingv1.MaxInspectionOutput:
				return errors.New("the host has sent more than it may")
			case output.GetError() != "":
				return errors.New(printable(output.GetError(), maxMessage))
			case output.GetDone():
				return nil
			}
			if err := write(output.GetData()); err != nil {
				return err
			}
		}
	}
}

func (i *inspections) add(asked *onboardingv1.Inspection) (<-chan *onboardingv1.InspectionOutput, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if len(i.open) >= onboardingv1.MaxInspections {
		return nil, fmt.Errorf("the host already has %d inspections under way, which is the limit; end one, such as a `logs -f`", onboardingv1.MaxInspections)
	}
	if i.open == nil {
		i.open = map[uint64]chan *onboardingv1.InspectionOutput{}
	}
	i.lastID++
	// The end of an answer needs no receipt.
	asked.Id, i.open[i.lastID] = i.lastID, make(chan *onboardingv1.InspectionOutput, onboardingv1.InspectionWindow+1)
	return i.open[i.lastID], nil
}

func (i *inspections) remove(id uint64) {
	i.sendReceipt(id, true)
	i.mu.Lock()
	defer i.mu.Unlock()
	delete(i.open, id)
}

func (i *inspections) sendReceipt(id uint64, cancel bool) {
	receipt := &onboardingv1.InspectionReceipt{Id: id, Cancel: cancel}
	i.send(&onboardingv1.LinkResponse{Message: &onboardingv1.LinkResponse_InspectionReceipt{InspectionReceipt: receipt}})
}

func (i *inspections) send(message *onboardingv1.LinkResponse) {
	select {
	case i.outbox <- message:
	case <-i.ended:
	}
}
