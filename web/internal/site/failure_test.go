package site

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/perch-delivery/perch/config"
)

func TestAnErrorBecomesAStatusAndAPage(t *testing.T) {
	runs := config.GroupVersion.WithResource("rolloutruns").GroupResource()
	forbidden := apierrors.NewForbidden(runs, "pay-1", errors.New("no role"))
	_, policy := newRun()
	policy.Status.Rejected = &config.Rejection{Run: "pay-1", Message: "too slow"}
	for _, c := range []struct {
		method, path string
		err          error
		status       int
		want         string
	}{
		{"GET", "/", errors.New("connection refused"), http.StatusBadGateway, `The cluster gave no answer|connection refused|data-refresh="3"`},
		{"GET", "/", apierrors.NewUnauthorized("expired"), http.StatusBadGateway, "refused the dashboard's credentials"},
		{"GET", "/", &meta.NoKindMatchError{}, http.StatusBadGateway, "Perch is not installed"},
		{"GET", "/deliveries", &meta.NoKindMatchError{}, http.StatusNotFound, "delivery.enabled"},
		{"GET", "/runs/shop/pay-1", apierrors.NewNotFound(runs, "pay-1"), http.StatusNotFound, `Not found|data-refresh="3"`},
		{"GET", "/runs/shop/pay-1", forbidden, http.StatusForbidden, `no role|data-refresh="3"`},
		{"GET", "/runs/shop/pay-1", deletedRun{"pay-1", policy}, http.StatusNotFound, `pay-1 was rolled back: too slow|perch retry pay -n shop|href="/services/shop/pay"`},
		{"GET", "/runs/shop/pay-2", deletedRun{"pay-2", policy}, http.StatusNotFound, "no longer on record|pay-2 was deleted"},
		{"GET", "/runs/shop/pay-rehearsal", deletedRun{"pay-rehearsal", policy}, http.StatusNotFound, "A rehearsal leaves no record"},
		{"GET", "/?namespace=a/b", refusal{errors.New("no name")}, http.StatusConflict, `data-refresh="0"`},
		{"POST", "/runs/shop/pay-1/abort", refusal{forbidden}, http.StatusForbidden, `no role|href="/runs/shop/pay-1"`},
		{"POST", "/runs/shop/pay-1/abort", refusal{errors.New("too late")}, http.StatusConflict, "too late|Back to the run"},
		{"GET", "/pipelines/shop/store", &meta.NoKindMatchError{}, http.StatusNotFound, "does not know pipelines"},
		{"POST", "/pipelines/shop/store/abort", refusal{errors.New("too late")}, http.StatusConflict, `Back to the pipeline|href="/pipelines/shop/store"`},
		// The address of a command cannot be fetched again, so its page must not refresh.
		{"POST", "/runs/shop/pay-1/abort", errors.New("timeout"), http.StatusBadGateway, `data-refresh="0"`},
	} {
		request := httptest.NewRequest(c.method, c.path, nil)
		request.SetPathValue("command", "abort")
		status, p := failure(visit{Request: request}, c.err)
		if expect(t, rendered(t, p), c.want, `method="post"`); status != c.status {
			t.Errorf("%s %s with %v: got %d, want %d", c.method, c.path, c.err, status, c.status)
		}
	}
}
