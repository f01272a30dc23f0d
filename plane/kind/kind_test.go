package kind_test

import (
	"errors"
	"testing"

	"sigs.k8s.io/yaml"

	"mesh.internal/onboarding/plane/crd/registration"
	"mesh.internal/onboarding/plane/kind"
)

// Enrollments are named for these keys, so a change would enroll every host anew.
func TestEachIdentityHasOneKindAndALastingKey(t *testing.T) {
	for text, want := range map[string]string{
		`aws: {partition: aws, account: "1", region: r, zone: z, ec2: {instanceId: i-1}}`:                  `aws aws/aws/1/r/i-1`,
		`aws: {partition: aws, account: "1", region: r, ecs: {taskId: t, cluster: c, iamRole: {name: x}}}`: `ecs ecs/aws/1/r/c/t/x`,
		`gcp: {projectNumber: "1", projectId: p, zone: z, gce: {instanceId: "2"}}`:                         `gcp gcp/1/z/2`,
		`azure: {subscription: S, compute: {instanceId: V}}`:                                               `azure azure/s/v`,
		`jwt: {issuer: "https://a/b", subject: c}`:                                                         `jwt jwt/"https://a/b"/"c"`,
		`joinToken: {token: t, key: k}`:                                                                    `token k`,
	} {
		var id registration.Identity
		if err := yaml.UnmarshalStrict([]byte(text), &id); err != nil {
			t.Fatal(err)
		}
		got := ""
		for _, k := range kind.All() {
			if k.Has(id) {
				got += string(k.Traits().Name) + " " + k.InstanceKey(id)
			}
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestAnUnknownKindIsNotTakenForAnother(t *testing.T) {
	if k, err := kind.Of(registration.Identity{}); !errors.Is(err, kind.ErrUnknown) {
		t.Errorf("got %v, %v", k, err)
	}
	if name := kind.TraitsOf(registration.Identity{}).Name; name != "unknown" {
		t.Errorf("it is shown as %s", name)
	}
}
