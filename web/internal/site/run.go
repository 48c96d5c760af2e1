package site

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/web/internal/cluster"
	"github.com/perch-delivery/perch/web/internal/view"
)

type runContent struct {
	view.Run
	Path, Tab string
	Charts    []view.Chart
	Changes   view.Changes
	Logs      []versionLogs
}

type versionLogs struct {
	cluster.Logs
	Role, Version string
}

// tab fills in one part of a run's page, and returns the seconds between refreshes.
type tab func(visit, *runContent) (refresh int, err error)

func runPage(fill tab) func(visit) (page, error) {
	return func(v visit) (page, error) {
		content, err := readRun(v)
		if err != nil {
			return page{}, err
		}
		refresh, err := fill(v, &content)
		return page{template: content.Tab, Title: content.State.Label + " · " + content.Name, Section: servicesSection, Refresh: refresh, Content: content}, err
	}
}

// readRun reads what all tabs show.
func readRun(v visit) (c runContent, err error) {
	ctx := v.Context()
	run, err := v.viewer.Run(ctx, v.PathValue("namespace"), v.PathValue("name"))
	if err != nil {
		return c, explainMissing(v, err)
	}
	policy, err := cluster.Optional(v.viewer.Policy(ctx, run.Namespace, run.Spec.PolicyName))
	if err != nil {
		return c, err
	}
	group, err := v.viewer.Group(ctx, run)
	if err != nil {
		return c, err
	}
	c = runContent{Run: view.RunOf(run, policy, group, v.now), Path: runPath(run.Namespace, run.Name)}
	for i, offer := range c.Offers {
		if c.Offers[i].Allowed, err = v.viewer.May(ctx, offer.Command, run); err != nil {
			return c, err
		}
	}
	if c.Newer != "" {
		if _, err := v.viewer.Run(ctx, run.Namespace, c.Newer); err != nil {
			c.Newer = "" // The link would lead nowhere.
		}
	}
	return c, nil
}

// explainMissing asks the policy about a run that is not found, since alerts and chats keep their links for longer than runs are kept.
func explainMissing(v visit, err error) error {
	name := v.PathValue("name")
	if end := strings.LastIndex(name, "-"); end > 0 && apierrors.IsNotFound(err) {
		if policy, err := v.viewer.Policy(v.Context(), v.PathValue("namespace"), name[:end]); err == nil && mayHaveHad(policy, name) {
			return deletedRun{name, policy}
		}
	}
	return err
}

// mayHaveHad reports whether a name is that of a policy's rehearsal, or of a run that it has started.
func mayHaveHad(policy *config.RolloutPolicy, run string) bool {
	number, err := strconv.ParseInt(strings.TrimPrefix(run, policy.Name+"-"), 10, 64)
	return run == config.RehearsalName(policy.Name) || err == nil && number >= 1 && number <= policy.Status.Runs
}

func runPath(namespace, name string) string { return fmt.Sprintf("/runs/%s/%s", namespace, name) }

func progressTab(v visit, c *runContent) (int, error) {
	c.Tab, c.Charts = "progress", view.Charts(c.RolloutRun, v.now)
	return 2, nil
}

func changesTab(_ visit, c *runContent) (refresh int, err error) {
	c.Tab = "changes"
	c.Changes, err = view.ChangesOf(c.RolloutRun)
	return 2, err
}

func logsTab(v visit, c *runContent) (int, error) {
	c.Tab, c.Logs = "logs", []versionLogs{
		{v.viewer.CandidateLogs(v.Context(), c.RolloutRun), "Candidate", c.Candidate},
		{v.viewer.Logs(v.Context(), c.RolloutRun, config.LogsStable), "Stable", c.Stable},
	}
	return 5, nil
}

// command sends a command to the run in the path, and then shows that run, or the one that a retry has started.
func (s *Site) command(v visit) (page, error) {
	command := cluster.Command(v.PathValue("command"))
	step, err := strconv.ParseInt(v.PostFormValue("step"), 10, 32)
	if command == cluster.Approve && (err != nil || step < 1) {
		return page{}, refusal{errors.New("an approval must name its step")}
	}
	run, err := v.viewer.Run(v.Context(), v.PathValue("namespace"), v.PathValue("name"))
	if err != nil {
		return page{}, err
	}
	log := s.log.With("command", command, "namespace", run.Namespace, "run", run.Name, "user", v.viewer.Name)
	next, err := v.viewer.Send(v.Context(), command, run, types.UID(v.PostFormValue("uid")), int32(step))
	if err != nil {
		log.Warn("command failed", "error", err)
		return page{}, refusal{err}
	}
	log.Info("command given")
	return page{redirect: runPath(run.Namespace, next)}, nil
}
