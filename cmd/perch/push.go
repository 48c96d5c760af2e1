package main

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/perch-delivery/perch/delivery"
)

func newPushCommand() *cobra.Command {
	var o delivery.PushOptions
	var output string
	cmd := &cobra.Command{
		Use:   "push oci://HOST/REPOSITORY:TAG --path DIR",
		Short: "Publish a folder as an OCI artifact, for a Delivery",
		Long: `Push publishes a folder, without what .gitignore names, and prints the artifact's digest. The same files and commit
give the same digest. It uses the credentials of docker login, and needs no cluster.`,
		Example: "  perch push oci://registry.example.com/shop/manifests:1.4.0 --path deploy",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if output != "text" && output != "json" {
				return fmt.Errorf("--output: %q is not a format: use text or json", output)
			}
			o.URL = args[0]
			digest, err := delivery.Push(cmd.Context(), o)
			if err != nil {
				return err
			}
			if output == "json" {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(struct {
					URL    string `json:"url"`
					Digest string `json:"digest"`
				}{o.URL, digest})
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), digest)
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Path, "path", "", "Folder to publish")
	flags.StringVar(&o.Commit, "commit", "", "Commit id to record (default: HEAD of the folder's Git repository, with its author and subject)")
	flags.StringVar(&o.Author, "author", "", "Author to record")
	flags.StringVar(&o.Subject, "subject", "", "Subject to record")
	flags.BoolVar(&o.PlainHTTP, "plain-http", false, "Reach the registry without TLS")
	flags.StringVarP(&output, "output", "o", "text", "text for the digest alone, or json")
	cobra.CheckErr(cmd.MarkFlagRequired("path"))
	cobra.CheckErr(cmd.MarkFlagDirname("path"))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}
