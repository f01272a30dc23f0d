package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"mesh.internal/onboarding/plane/admit"
	"mesh.internal/onboarding/plane/admit/check"
	"mesh.internal/onboarding/terminal"
)

// policyQuestion is the flags of `policy check`.
type policyQuestion struct {
	check.Query
	files           []string
	identity, group string
}

func newPolicyCommand() *cobra.Command {
	var q policyQuestion
	checkCommand := &cobra.Command{
		Use:     "check -f FILE... --identity FILE --group NAMESPACE/NAME",
		Short:   "Say whether manifests would admit a host, with no cluster",
		Long:    "Say whether manifests would admit a host, and by which rule. It exits with 0 for yes, 1 for no and 2 for bad input.",
		Example: "  onboarding-plane policy check -f manifests/ --identity host.yaml --group shop/ledger",
	}
	f := checkCommand.Flags()
	f.StringArrayVarP(&q.files, "filename", "f", nil, "manifest `file`, directory of .yaml, .yml and .json files, or - for standard input")
	f.StringVar(&q.identity, "identity", "", "`file` with a WorkloadAutoRegistration, an Enrollment, or the fields of spec.identity")
	f.StringVar(&q.group, "group", "", "`NAMESPACE/NAME` of the group")
	f.StringVarP(&q.Namespace, "namespace", "n", "", "`namespace` of objects that name none; by default the group's if it is one of them, else default")
	f.StringVar(&q.ClusterName, "cluster-name", "", "the plane's `key` in connectedClusters; without it any listed cluster counts")
	format := outputFlags(checkCommand)
	checkCommand.RunE = func(cmd *cobra.Command, more []string) error {
		// A shell's -f *.yaml leaves all but the first as arguments.
		q.files = append(q.files, more...)
		decision, err := q.decide(cmd)
		if err != nil {
			return exitError{code: 2, err: err}
		}
		switch out := cmd.OutOrStdout(); {
		case format.isData():
			err = printData(format, out, decision)
		case decision.Admitted:
			fmt.Fprintln(out, "admitted by", terminal.Escape(decision.Rule))
		default:
			fmt.Fprintf(out, "refused: %s\nfix: %s\n", terminal.Escape(decision.Reason), terminal.Escape(decision.Fix))
		}
		if err == nil && !decision.Admitted {
			return exitError{code: 1}
		}
		return err
	}
	return newGroupCommand("policy", "Work with admission policy", checkCommand)
}

func (q policyQuestion) decide(cmd *cobra.Command) (decision admit.Decision, err error) {
	switch {
	case len(q.files) == 0 || q.identity == "" || q.group == "":
		return decision, errors.New("give all of -f, --identity and --group")
	case q.identity == check.StandardInput && slices.Contains(q.files, check.StandardInput):
		return decision, errors.New("standard input can hold the manifests or the identity, not both; put one in a file")
	}
	if q.Group, err = new(clusterFlags).parseName(q.group, "NAME", q.Namespace); err != nil {
		return decision, err
	} else if q.Group.Namespace == "" {
		return decision, fmt.Errorf("%q is not NAMESPACE/NAME; add the namespace, or pass -n", q.group)
	}
	files, err := check.ReadAll(q.files, cmd.InOrStdin())
	if err != nil {
		return decision, err
	}
	identity, err := check.Read(q.identity, cmd.InOrStdin())
	if err != nil {
		return decision, err
	}
	host, err := check.ReadHost(cmd.Context(), identity)
	if err != nil {
		return decision, err
	}
	rules, notes, err := check.Rules(cmd.Context(), files, q.Query)
	if err != nil {
		return decision, err
	}
	for _, note := range notes {
		cmd.PrintErrln("note:", terminal.Escape(note))
	}
	return rules.Decide(host), nil
}
