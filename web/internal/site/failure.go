package site

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/ops"
)

// retryAfter is the seconds after which a page that could not be made is asked for again.
const retryAfter = 3

type notice struct{ Text, Link, LinkText string }

// refusal is the error of a request that is malformed, or of a command that the state of its run or release does not allow.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// deletedRun is the error for a run that its policy has outlived.
type deletedRun struct {
	name   string
	policy *config.RolloutPolicy
}

func (d deletedRun) Error() string {
	if rejected := d.policy.Status.Rejected; rejected != nil && rejected.Run == d.name {
		return fmt.Sprintf("%s was rolled back: %s. `perch retry %s -n %s` tries that version again.", d.name, rejected.Message, d.policy.Name, d.policy.Namespace)
	}
	if d.name == config.RehearsalName(d.policy.Name) {
		return "A rehearsal leaves no record. `perch rehearse` prints its report."
	}
	return fmt.Sprintf("%s was deleted, or is older than the runs that its policy keeps.", d.name)
}

// failure is the page for an error. Rights, objects and the API server may all come back, so such a page stays live.
func failure(v visit, err error) (int, page) {
	if meta.IsNoMatchError(err) && strings.HasPrefix(v.URL.Path, string(deliveriesSection)) {
		return failurePage(v, http.StatusNotFound, "Not found", ops.ErrNoDeliveryKind)
	}
	if meta.IsNoMatchError(err) && strings.HasPrefix(v.URL.Path, pipelinesPath) {
		return failurePage(v, http.StatusNotFound, "Not found", ops.ErrNoPipelineKind)
	}
	status, title := http.StatusBadGateway, "The cluster gave no answer"
	switch {
	case errors.As(err, &deletedRun{}):
		status, title = http.StatusNotFound, "This run is no longer on record"
	case apierrors.IsForbidden(err):
		status, title = http.StatusForbidden, "You do not have the rights for this"
	case apierrors.IsNotFound(err):
		status, title = http.StatusNotFound, "Not found"
	case apierrors.IsUnauthorized(err):
		title = "The cluster refused the dashboard's credentials"
	case meta.IsNoMatchError(err):
		title = "Perch is not installed"
	case errors.As(err, &refusal{}):
		status, title = http.StatusConflict, "That did not go through"
	}
	return failurePage(v, status, title, err)
}

func failurePage(v visit, status int, title string, err error) (int, page) {
	p, content := page{template: "notice", Title: title}, notice{ops.Explain(err).Error(), "/", "All services"}
	if deleted, ok := errors.AsType[deletedRun](err); ok {
		content.Link, content.LinkText = servicePath(deleted.policy), "See its service"
	}
	switch {
	case v.Method == http.MethodPost:
		content.Link, content.LinkText = strings.TrimSuffix(v.URL.EscapedPath(), "/"+v.PathValue("command")), "Back to the run"
		if strings.HasPrefix(v.URL.Path, pipelinesPath) {
			content.LinkText = "Back to the pipeline"
		}
	case status != http.StatusConflict:
		p.Refresh = retryAfter
	}
	p.Content = content
	return status, p
}
