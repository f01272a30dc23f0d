package action

import (
	"fmt"
	"strings"
	"testing"

	networking "istio.io/api/networking/v1alpha3"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"

	"mesh.internal/onboarding/plane/boot"
	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/crd/registration"
)

func TestLabelsAreEditedAsKubectlDoes(t *testing.T) {
	group := new(networkingv1.WorkloadGroup)
	group.Spec.Template = &networking.WorkloadEntry{Labels: map[string]string{"app": "db"}}
	claimed, many := map[string]string{"role": "replica"}, map[string]string{}
	for i := range maxLabels + 1 {
		many[fmt.Sprint("key", i)] = ""
	}
	var labels registration.ClusterLabels
	primary := map[string]string{"role": "primary"}
	for _, step := range []struct {
		action        onboarding.Action
		role, refusal string
	}{
		{onboarding.Action{Labels: primary}, "replica", "--overwrite"},
		{onboarding.Action{Labels: primary, Force: true}, "primary", ""},
		{onboarding.Action{Labels: primary}, "primary", ""},
		{onboarding.Action{RemoveLabels: []string{"role"}}, "", ""},
		{onboarding.Action{Labels: primary}, "primary", ""},
		{onboarding.Action{Labels: map[string]string{"app": "web"}, Force: true}, "primary", "the group sets it"},
		{onboarding.Action{RemoveLabels: []string{"app"}}, "primary", "the group sets it"},
		{onboarding.Action{Labels: many}, "primary", "at most 64"},
	} {
		err := relabel(&labels, step.action, group, claimed)
		if role := boot.LabelsOf(group, claimed, labels)["role"]; role != step.role || (err == nil) != (step.refusal == "") || !strings.Contains(fmt.Sprint(err), step.refusal) {
			t.Errorf("after %+v the role is %q: %v", step.action, role, err)
		}
	}
}
