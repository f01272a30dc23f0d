package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"mesh.internal/onboarding/plane/crd/onboarding"
	"mesh.internal/onboarding/plane/enroll/token"
	"mesh.internal/onboarding/plane/install"
	"mesh.internal/onboarding/terminal"
)

// createdToken is what `token create --json` prints.
type createdToken struct {
	listedToken
	Token string `json:"token"`
	// Line takes a bare host into the mesh. So does LongLine, which also works after the plane has gained a root.
	Line     string `json:"line"`
	LongLine string `json:"longLine"`
	// Manifest is the JoinToken as YAML, which holds no secret.
	Manifest string `json:"manifest"`
}

func newTokenCreateCommand(flags *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create [NAMESPACE/]GROUP",
		Short:   "Make a join token",
		Long:    "Make a join token and print it. The line to paste on a bare host goes to standard error.",
		Example: "  onboarding-plane token create shop/ledger --uses 10 --ttl 24h\n  onboarding-plane token create shop/ledger --name rack-7 --dry-run > rack-7.yaml",
		Args:    oneArgument,
	}
	var wanted tokenFlags
	wanted.addTo(cmd, flags)
	cmd.Flags().StringVar(&wanted.Name, "name", "", "`name` of the JoinToken, in place of a random one")
	dryRun := cmd.Flags().Bool("dry-run", false, "store nothing, and print the JoinToken for you to apply; the token then goes to standard error")
	format := outputFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("name") && len(validation.IsDNS1123Label(wanted.Name)) > 0 {
			return terminal.Usagef("--name must have 1 to 63 lower-case letters, digits and inner hyphens, as in rack-7")
		}
		i, err := invite(cmd, flags, wanted, args[0])
		if err != nil {
			return err
		}
		var record *onboarding.JoinToken
		var made createdToken
		if *dryRun {
			record, made.Token, err = token.New(i.plane, i.terms)
		} else {
			record, made.Token, err = token.Create(cmd.Context(), i.cluster, i.plane, i.terms)
		}
		if err == nil {
			made.Manifest, err = manifestOf(record)
		}
		if err == nil {
			made.Line, err = token.Line(i.plane, made.Token)
		}
		if err != nil {
			return err
		}
		made.listedToken, made.LongLine = listToken(record, token.Usable), install.LongLine(i.plane.Endpoint, i.plane.TrustBundle, made.Token)
		switch {
		case format.isData():
			return printData(format, cmd.OutOrStdout(), made)
		case *dryRun:
			fmt.Fprint(cmd.OutOrStdout(), made.Manifest)
			fmt.Fprintf(cmd.ErrOrStderr(),
				"\nNothing is stored. This token works once you have applied the JoinToken, and cannot be shown again:\n\n%s\n", made.Token)
		default:
			fmt.Fprintln(cmd.OutOrStdout(), made.Token)
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "\nToken %s enrolls %d host(s) in %s until %s. On a bare host, run:\n\n%s\n",
			client.ObjectKeyFromObject(record), made.Uses, i.terms.Group, made.ExpiresAt.Format(time.RFC3339), made.Line)
		return nil
	}
	return cmd
}

// manifestOf leaves out what the API server has added.
func manifestOf(record *onboarding.JoinToken) (string, error) {
	bare := onboarding.JoinToken{Spec: record.Spec}
	bare.Namespace, bare.Name = record.Namespace, record.Name
	bare.SetGroupVersionKind(onboarding.GroupVersion().WithKind("JoinToken"))
	text, err := yaml.Marshal(bare)
	return string(text), err
}
