package podcluster

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"mesh.internal/onboarding/lab/cluster"
	"mesh.internal/onboarding/lab/process"
	"mesh.internal/onboarding/lab/programs"
	"mesh.internal/onboarding/lab/released"
)

const (
	architecture = runtime.GOARCH
	// PlaneNamespace is where the docs install the plane. A cluster has one plane at a time.
	PlaneNamespace = "onboarding-system"

	// shareDir is what hosts see at booted.Shared.
	shareDir = "share"
	appFile  = shareDir + "/app"
)

// Release is one version of the product.
type Release struct {
	// Name is its image's tag, and the directory under booted.Shared in which hosts find its packages.
	Name  string
	Chart string
	// RegistryRootValues are the flags of helm with which its plane trusts the registry's private root.
	RegistryRootValues string
	// Values are other flags of helm.
	Values string
	// Command is its onboarding-plane, for an operator, and Flags are those that JoinLine adds.
	Command, Flags string
}

// buildCurrent builds the image by the recipe that users follow, for this machine's architecture.
func (c *Cluster) buildCurrent(ctx context.Context) error {
	checkout, err := programs.Checkout()
	if err != nil {
		return err
	}
	app, err := programs.Build(ctx, "lab/cmd/app", false)
	if err != nil {
		return err
	}
	c.Current = Release{Name: "current", Chart: filepath.Join(checkout, cluster.Chart), Command: c.path("current/onboarding-plane")}
	c.Current.RegistryRootValues = "--set-file sidecarImage.caBundle=" + c.path(cluster.ServingCertificate)
	if err := programs.Make(ctx, checkout, "image", "ARCHES="+architecture, "DIST="+c.path(shareDir+"/current")); err != nil {
		return err
	}
	return errors.Join(install(ctx, app, c.path(appFile)), install(ctx, filepath.Join(checkout, "bin", architecture, "onboarding-plane"), c.Current.Command))
}

func install(ctx context.Context, from, to string) error {
	_, err := programs.Output(exec.CommandContext(ctx, "install", "-D", from, to))
	return err
}

// Released puts the last release's image in the registry. Its own binaries are packed by today's recipe.
func (c *Cluster) Released(ctx context.Context) (Release, error) {
	built, err := released.Build(ctx)
	if err != nil {
		return Release{}, err
	}
	release := Release{Name: "released", Chart: filepath.Join(built.Source, cluster.Chart), Command: built.Plane}
	release.RegistryRootValues = "--set 'extraEnv[0].name=SSL_CERT_FILE,extraEnv[0].value=/var/run/secrets/kubernetes.io/serviceaccount/ca.crt'"
	dist := c.path(shareDir + "/" + release.Name)
	if err := c.inCheckout(ctx, fmt.Sprintf(`cp -rT %q %q; go run ./packaging/image build %[2]q/image %[3]s %[2]q %[4]s=%[5]q`,
		built.Packages, dist, released.Commit, architecture, built.Plane)); err != nil {
		return Release{}, err
	}
	return release, release.push(ctx, c)
}

func (r Release) push(ctx context.Context, c *Cluster) error {
	return c.inCheckout(ctx, fmt.Sprintf("make push-image DIST=%q IMAGE=%s/lab/onboarding-plane:%s", c.path(shareDir+"/"+r.Name), Registry, r.Name))
}

func (c *Cluster) inCheckout(ctx context.Context, script string) error {
	checkout, err := programs.Checkout()
	if err != nil {
		return err
	}
	_, err = c.shell(ctx, fmt.Sprintf("cd %q; %s", checkout, script))
	return err
}

// InstallPlane installs or upgrades the plane from a release's chart, for the mesh's
// namespace and some others, and waits until only that release's two pods are left.
func (m *Mesh) InstallPlane(release Release, others ...string) {
	m.t.Helper()
	m.RemovePlaneAtEnd()
	m.Run(fmt.Sprintf(`helm upgrade --install plane %q --namespace %s --create-namespace --wait --timeout %s %s \
		--set 'image.repository=%s/lab/onboarding-plane,image.tag=%s,advertise.host=%s,namespaces={%s}'`,
		release.Chart, PlaneNamespace, process.Patience, release.RegistryRootValues+" "+release.Values, Registry, release.Name, PlaneHost, strings.Join(append(others, m.Namespace), ",")))
	m.Await(fmt.Sprintf(`[ "$(kubectl get pods --namespace %s --output 'jsonpath={.items[*].spec.containers[0].image}' | sed 's/[^ ]*://g')" = '%s %[2]s' ]`,
		PlaneNamespace, release.Name))
}

// RemovePlaneAtEnd removes all of the plane when the test ends, in the way that the docs give.
func (m *Mesh) RemovePlaneAtEnd() {
	if m.removesPlane {
		return
	}
	m.removesPlane = true
	m.atEnd(PlaneNamespace, fmt.Sprintf(`helm uninstall plane --namespace %[1]s --ignore-not-found
		kubectl delete namespace %[1]s --ignore-not-found --timeout %[2]s
		kubectl delete crd --selector onboarding.mesh.internal/installed-in=%[1]s --timeout %[2]s`, PlaneNamespace, process.Patience))
}

// JoinLine makes a token for a group of the mesh's namespace, and returns the line to paste on a host.
func (m *Mesh) JoinLine(release Release, group string) string {
	m.t.Helper()
	return m.PastedLine(m.Run(fmt.Sprintf("%q token create %s/%s %s 2>&1", release.Command, m.Namespace, group, release.Flags)))
}

// PastedLine finds the line to paste in what `token create` has shown.
func (m *Mesh) PastedLine(shown string) string {
	m.t.Helper()
	line := regexp.MustCompile(`(?m)^.*curl .*$`).FindString(shown)
	if line == "" {
		m.t.Fatalf("token create showed no line to paste:\n%s", shown)
	}
	return strings.TrimSpace(line)
}
