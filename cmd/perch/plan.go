package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/cli"
	"github.com/perch-delivery/perch/internal/forecast"
	"github.com/perch-delivery/perch/internal/lint"
	"github.com/perch-delivery/perch/internal/manifest"
)

func newPlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan (NAME | -f FILE)",
		Short: "Show how the next release would go, and what would get in its way",
		Long: `Show what a policy would attach to and do, whether each query finds data, and how long
the steps would take at today's traffic. It changes nothing, and exits 2 if a release could not succeed.`,
		Example: `  perch plan -f policy.yaml
  perch plan checkout --prometheus http://127.0.0.1:9090`,
	}
	var format cli.Format
	files := cmd.Flags().StringArrayP("filename", "f", nil, "A file, directory or - with the policies, and any MetricSource to use in place of the cluster's")
	addFormat(cmd, &format, "Print a list with an entry for each policy")
	newForecaster := addPrometheus(cmd)
	var flags *clusterFlags
	flags = onPolicy(cmd, func(ctx context.Context, s *cli.Session, name string) error {
		f, err := newForecaster()
		if err != nil {
			return err
		}
		var policies []*config.RolloutPolicy
		if policies, f.Sources, err = readPlanned(cmd, *files, flags.overrides.Context.Namespace); err != nil {
			return err
		}
		if (name == "") == (len(policies) == 0) {
			return errors.New("give either the name of a policy in the cluster, or with -f a file that holds a RolloutPolicy")
		}
		return s.Plan(ctx, name, policies, f, format)
	})
	cmd.Args = cobra.MaximumNArgs(1)
	return cmd
}

// readPlanned reads policies and sources. The namespace is the one that the user gave, if any.
func readPlanned(cmd *cobra.Command, files []string, namespace string) (policies []*config.RolloutPolicy, sources []*config.MetricSource, err error) {
	objects, err := manifest.LoadAll(files, cmd.InOrStdin())
	if err != nil {
		return nil, nil, err
	}
	for _, o := range objects {
		if !lint.Ours(o) {
			continue
		}
		typed, problems := lint.Check(o)
		if len(problems) > 0 {
			return nil, nil, problems[0]
		}
		switch typed := typed.(type) {
		case *config.MetricSource:
			sources = append(sources, typed)
		case *config.RolloutPolicy:
			if namespace != "" && typed.Namespace != "" && typed.Namespace != namespace {
				return nil, nil, fmt.Errorf("%s: %s is for namespace %s, not %s: leave out -n", o.At("metadata.namespace"), o, typed.Namespace, namespace)
			}
			policies = append(policies, typed)
		}
	}
	return policies, sources, nil
}

// addPrometheus adds the flags that say how to reach Prometheus from here.
func addPrometheus(cmd *cobra.Command) func() (*forecast.Forecaster, error) {
	address := cmd.Flags().String("prometheus", "", "URL to ask in place of the MetricSource's address, without the source's credentials")
	httpConfig := cmd.Flags().String("http-config", "", "File with credentials for --prometheus, in Prometheus's http_config format")
	home := cmd.Flags().String("controller-namespace", "perch-system", "Namespace that holds the MetricSource's Secrets")
	return func() (f *forecast.Forecaster, err error) {
		f = &forecast.Forecaster{ControllerNamespace: *home}
		switch u, err := url.Parse(*address); {
		case *address == "" && *httpConfig != "":
			return nil, errors.New("--http-config needs --prometheus")
		case *address == "":
			return f, nil
		case err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https":
			return nil, errors.New("--prometheus must be an http or https URL, such as http://127.0.0.1:9090; credentials go in --http-config")
		}
		f.Prometheus, err = connectDirectly(*address, *httpConfig)
		return f, err
	}
}
