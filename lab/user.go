package lab

import (
	"fmt"
	"slices"

	"mesh.internal/onboarding/lab/process"
)

// User is a member of the mesh's team: one with a client certificate, and with rights in the mesh's namespace alone.
type User struct {
	Name, Kubeconfig string
	plane            *Plane
}

// AddUser returns a user with the chart's role "viewer" or "operator".
func (p *Plane) AddUser(name, role string) User {
	m := p.mesh
	m.t.Helper()
	kubeconfig, err := m.KubeconfigOfUser(name, m.Namespace)
	m.Check(err)
	m.Apply(fmt.Sprintf(`
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: %[1]q}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: onboarding-plane-%s-%s}
subjects: [{kind: User, name: %[1]q}]`, name, p.Namespace, role))
	user := User{Name: name, Kubeconfig: kubeconfig, plane: p}
	m.Eventually(name+" to have the role", func() error { _, err := user.Try("hosts"); return err })
	return user
}

// Try runs an operator's command, and returns its standard output. An error carries its standard error. A team need not know the plane's namespace.
func (u User) Try(args ...string) (string, error) {
	return command(u.plane.mesh.t.Context(), []string{"KUBECONFIG=" + u.Kubeconfig}, u.plane.mesh.PlaneCommand, args...)
}

// Run is Try for a command that must succeed.
func (u User) Run(args ...string) string {
	u.plane.mesh.t.Helper()
	out, err := u.Try(args...)
	u.plane.mesh.Check(err)
	return out
}

// Start runs a command in the background, until the test ends.
func (u User) Start(args ...string) *process.Process {
	m := u.plane.mesh
	m.t.Helper()
	return m.start(process.Spec{Name: u.Name + "-" + args[0], Command: slices.Concat([]string{m.PlaneCommand}, args), Env: []string{"KUBECONFIG=" + u.Kubeconfig}})
}
