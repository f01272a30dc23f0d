package identity_test

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"mesh.internal/onboarding/identity"
)

// sysfs takes pairs of a DMI file's name and its content.
func sysfs(t *testing.T, pairs ...string) string {
	t.Helper()
	dir, files := t.TempDir(), fstest.MapFS{}
	for i := 0; i < len(pairs); i += 2 {
		name := pairs[i]
		if !strings.Contains(name, "/") {
			name = "class/dmi/id/" + name
		}
		files[name] = &fstest.MapFile{Data: []byte(pairs[i+1] + "\n")}
	}
	if err := os.CopyFS(dir, files); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestDetection(t *testing.T) {
	for _, c := range []struct {
		want  identity.Kind
		files []string
	}{
		{identity.KindAWS, []string{"sys_vendor", "Amazon EC2"}},
		{identity.KindAWS, []string{"hypervisor/uuid", "ec2e1916-9099-7caf-fd21-012345abcdef"}},
		{identity.KindAWS, []string{"sys_vendor", "Xen", "product_uuid", "45E12AEC-DCD1-B213-94ED-012345ABCDEF"}},
		{identity.KindGCP, []string{"product_name", "Google Compute Engine"}},
		{identity.KindGCP, []string{"product_serial", "GoogleCloud-0123"}},
		{identity.KindAzure, []string{"chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77"}},
		{identity.KindNone, []string{"sys_vendor", "Microsoft Corporation"}},
		{identity.KindNone, []string{"sys_vendor", "QEMU", "product_uuid", "ec2e1916-9099-7caf-fd21-012345abcdef"}},
		{identity.KindNone, nil},
	} {
		if got := newSource(t, identity.Config{Sysfs: sysfs(t, c.files...), Endpoint: "http://" + service}).Kind(); got != c.want {
			t.Errorf("%q is taken for %s", c.files, got)
		}
	}
	overridden := newSource(t, identity.Config{Kind: identity.KindNone, Sysfs: sysfs(t, "sys_vendor", "Amazon EC2"), Endpoint: "http://" + service})
	_, err := overridden.Evidence(t.Context(), planeName, digest(), 0)
	expectError(t, err, "give it a join token")
}

func TestMachine(t *testing.T) {
	of := func(uuid string) string { return identity.Machine(sysfs(t, "product_uuid", uuid)) }
	if a := of("AB-12"); a == "" || a != of("ab-12") || a == of("ab-13") {
		t.Errorf("the machine is %q", a)
	}
	if got := of("0000-00") + of("FFFF-FF") + identity.Machine(sysfs(t)); got != "" {
		t.Errorf("machines with no id are %q", got)
	}
}
