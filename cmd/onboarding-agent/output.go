package main

import "github.com/spf13/cobra"

func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON, with stable field names")
}
