package main

import (
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"mesh.internal/onboarding/plane/fleet"
	"mesh.internal/onboarding/terminal"
)

const maxNamedHosts = 1000

// selectionFlags choose hosts by what they have in common.
type selectionFlags struct {
	cluster         *clusterFlags
	group, selector string
}

func addSelection(cluster *clusterFlags, cmd *cobra.Command) *selectionFlags {
	s := &selectionFlags{cluster: cluster}
	cluster.addNamespaces(cmd)
	cmd.Flags().StringVar(&s.group, "group", "", "the hosts of this `[NAMESPACE/]GROUP`")
	cmd.Flags().StringVarP(&s.selector, "selector", "l", "", "the hosts whose labels match this `selector`, as for kubectl")
	completeFlag(cmd, "group", cluster.completeNames(groupNames))
	cmd.ValidArgsFunction = cluster.completeNames(hostNames)
	return s
}

func (s *selectionFlags) given() bool { return s.group != "" || s.selector != "" }

// selection reads the flags and some hosts' names, in a namespace or with "" in all.
func (s *selectionFlags) selection(names []string, namespace string) (chosen fleet.Selection, err error) {
	switch {
	case len(names) > 0 && s.given():
		return chosen, terminal.Usagef("name hosts, or give --group or -l, but not both")
	case len(names) > maxNamedHosts:
		return chosen, terminal.Usagef("%d hosts are named, and the limit is %d; use --group or -l", len(names), maxNamedHosts)
	}
	for _, name := range names {
		if _, err := s.cluster.parseName(name, "HOST", namespace); err != nil {
			return chosen, err
		}
	}
	chosen.Names, chosen.Namespace = names, namespace
	if s.group != "" {
		group, err := s.cluster.parseName(s.group, "GROUP", namespace)
		if err != nil {
			return chosen, err
		}
		chosen.Namespace, chosen.Group = group.Namespace, group.Name
	}
	if s.selector != "" {
		// A selector of only spaces would match every host.
		if chosen.Labels, err = labels.Parse(s.selector); err != nil || chosen.Labels.Empty() {
			return chosen, terminal.Usagef("-l is %.100q; write a selector such as app=ledger,role!=primary", s.selector)
		}
	}
	return chosen, nil
}

// noMatch says that a selection has no host, and where that was looked for.
func noMatch(chosen fleet.Selection) string {
	if chosen.Namespace == "" {
		return "no host matches in any namespace that you may see"
	}
	return "no host matches in namespace " + chosen.Namespace
}

// findHost returns the host that a command is about, by its name, its address or its hostname.
func findHost(cmd *cobra.Command, flags *clusterFlags, text, namespace string) (all fleet.Fleet, host fleet.Host, err error) {
	name, err := flags.parseName(text, "HOST", namespace)
	if err != nil {
		return all, host, err
	}
	if all, err = flags.fleet(); err == nil {
		host, err = all.Find(cmd.Context(), name)
	}
	return all, host, err
}
