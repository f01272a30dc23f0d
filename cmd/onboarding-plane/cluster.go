package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"mesh.internal/onboarding/plane/fleet"
	"mesh.internal/onboarding/plane/kube"
	"mesh.internal/onboarding/terminal"
)

// clusterFlags say which cluster, which plane in it and which namespace a command is for.
type clusterFlags struct {
	kubeconfig                   string
	overrides                    clientcmd.ConfigOverrides
	planeNamespace, planeAddress string

	namespace     string
	allNamespaces bool
	// plugin says that kubectl has started the program.
	plugin bool
}

func (c *clusterFlags) addTo(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&c.kubeconfig, "kubeconfig", "", "kubeconfig `file`; by default that of kubectl, or the pod's own account")
	flags.StringVar(&c.overrides.CurrentContext, "context", "", "kubeconfig context")
	flags.StringVar(&c.overrides.AuthInfo.Impersonate, "as", "", "`user` to impersonate")
	flags.StringArrayVar(&c.overrides.AuthInfo.ImpersonateGroups, "as-group", nil, "`group` to impersonate")
	flags.StringVar(&c.planeNamespace, "plane-namespace", "onboarding-system", "`namespace` in which the plane runs")
	completeFlag(root, "context", c.completeContexts)
}

func (c *clusterFlags) addNamespace(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&c.namespace, "namespace", "n", "", "the `namespace`")
	completeFlag(cmd, "namespace", c.completeNamespaces)
}

func (c *clusterFlags) addNamespaces(cmd *cobra.Command) {
	c.addNamespace(cmd)
	cmd.Flags().BoolVarP(&c.allNamespaces, "all-namespaces", "A", false, "every namespace that you may see")
}

// addPlaneAddress is for the commands that dial the plane.
func (c *clusterFlags) addPlaneAddress(cmd *cobra.Command) {
	cmd.Flags().StringVar(&c.planeAddress, "plane-address", "", "`HOST:PORT` at which this machine reaches the plane, if not where hosts do")
}

func (c *clusterFlags) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &c.overrides)
}

func (c *clusterFlags) config() (*rest.Config, error) {
	config, err := c.loader().ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("there is no kubeconfig; set %s or pass --kubeconfig", clientcmd.RecommendedConfigPathEnvVar)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the kubeconfig: %w", err)
	}
	// The plane bounds its own concurrency, and the API server has flow control.
	config.QPS, config.UserAgent = -1, "onboarding-plane/"+version
	return config, nil
}

func (c *clusterFlags) client() (client.WithWatch, error) {
	ctrllog.SetLogger(logr.Discard())
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	return kube.NewClient(config)
}

func (c *clusterFlags) fleet() (fleet.Fleet, error) {
	cluster, err := c.client()
	return fleet.Fleet{Cluster: cluster, Namespace: c.planeNamespace, Home: c.home(), PlaneAddress: c.planeAddress}, err
}

// home is the namespace of the context. A kubeconfig that cannot be read is reported by client.
func (c *clusterFlags) home() string {
	namespace, _, _ := c.loader().Namespace()
	return cmp.Or(namespace, "default")
}

// scope is the namespace that the flags choose, as for kubectl. It is empty for all.
func (c *clusterFlags) scope() string {
	if c.allNamespaces {
		return ""
	}
	return cmp.Or(c.namespace, c.home())
}

// wideScope is scope for the commands that look in every namespace unless they are told otherwise. In the plugin none does.
func (c *clusterFlags) wideScope() string {
	if c.plugin {
		return c.scope()
	}
	return c.namespace
}

// parseName reads NAMESPACE/NAME, or NAME in a namespace that may be empty. what stands for NAME in the error.
func (c *clusterFlags) parseName(text, what, namespace string) (types.NamespacedName, error) {
	name := fleet.SplitName(text, namespace)
	switch {
	case name.Name == "" || strings.Contains(name.Name, "/") || strings.HasPrefix(text, "/"):
		return name, terminal.Usagef("%.100q is not %s or NAMESPACE/%[2]s", text, what)
	case c.namespace != "" && name.Namespace != c.namespace:
		return name, terminal.Usagef("%.100q is not in namespace %s, which -n names; leave one of the two out", text, c.namespace)
	}
	return name, nil
}

// oneArgument is cobra.ExactArgs(1), with an error that shows what is wanted.
func oneArgument(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return errors.New("want one argument, as in `" + cmd.UseLine() + "`")
	}
	return nil
}
