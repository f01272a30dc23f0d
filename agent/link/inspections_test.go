package link

import (
	"context"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	onboardingv1 "mesh.internal/onboarding/api/onboarding/v1"
)

func waitingOutputs(i *inspections) (outputs []*onboardingv1.InspectionOutput) {
	for synctest.Wait(); len(i.outputs) > 0; synctest.Wait() {
		outputs = append(outputs, <-i.outputs)
	}
	return outputs
}

func TestInspectionSendsNoMoreThanItsWindowWithoutAReceipt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newInspections(func(_ context.Context, _ *onboardingv1.Inspection, out io.Writer) error {
			_, err := out.Write(make([]byte, 100*onboardingv1.InspectionPiece))
			return err
		})
		i.start(t.Context(), &onboardingv1.Inspection{Id: 1})
		if sent := len(waitingOutputs(i)); sent != onboardingv1.InspectionWindow {
			t.Errorf("it sent %d pieces", sent)
		}
		i.hear(&onboardingv1.InspectionReceipt{Id: 1})
		if sent := len(waitingOutputs(i)); sent != 1 {
			t.Errorf("after one receipt it sent %d pieces", sent)
		}
		i.hear(&onboardingv1.InspectionReceipt{Id: 1, Cancel: true})
		if last := waitingOutputs(i); len(last) != 1 || !last[0].GetDone() || len(i.open) > 0 {
			t.Errorf("after a cancellation it sent %v", last)
		}
	})
}

func TestHostRefusesInspectionsThatItsOwnerOrItsLimitForbids(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		endless := func(ctx context.Context, _ *onboardingv1.Inspection, _ io.Writer) error { <-ctx.Done(); return nil }
		for want, i := range map[string]*inspections{"turned inspection off": newInspections(nil), "busy": newInspections(endless)} {
			for id := range uint64(2*onboardingv1.MaxInspections + 1) {
				i.start(t.Context(), &onboardingv1.Inspection{Id: id})
			}
			if got := waitingOutputs(i); len(got) != 1 || !strings.Contains(got[0].GetError(), want) {
				t.Errorf("it sent %v, want %q", got, want)
			}
		}
	})
}
