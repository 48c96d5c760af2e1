package site

import (
	"errors"
	"strconv"

	"k8s.io/apimachinery/pkg/types"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/web/internal/cluster"
	"github.com/perch-delivery/perch/web/internal/view"
)

const pipelinesPath = "/pipelines/"

func pipelinePath(p *config.Pipeline) string { return pipelinesPath + p.Namespace + "/" + p.Name }

type pipelineContent struct {
	view.Pipeline
	Path       string
	MayApprove bool
}

func pipelinePage(v visit) (page, error) {
	p, err := v.viewer.Pipeline(v.Context(), v.PathValue("namespace"), v.PathValue("name"))
	if err != nil {
		return page{}, err
	}
	content := pipelineContent{Pipeline: view.PipelineOf(p), Path: pipelinePath(p)}
	content.MayApprove, err = v.viewer.MayApprove(v.Context(), p)
	return page{template: "pipeline", Title: content.State.Label + " · " + p.Name, Section: servicesSection, Refresh: 2, Content: content}, err
}

// approveRelease approves the release and stage that the form names, and then shows the pipeline.
func (s *Site) approveRelease(v visit) (page, error) {
	stage := v.PostFormValue("stage")
	release, err := strconv.ParseInt(v.PostFormValue("release"), 10, 64)
	switch {
	case cluster.Command(v.PathValue("command")) != cluster.Approve:
		return page{}, refusal{errors.New("the only command for a pipeline is approve")}
	case err != nil || release < 1 || stage == "":
		return page{}, refusal{errors.New("an approval must name its release and its stage")}
	}
	p, err := v.viewer.Pipeline(v.Context(), v.PathValue("namespace"), v.PathValue("name"))
	if err != nil {
		return page{}, err
	}
	log := s.log.With("command", cluster.Approve, "namespace", p.Namespace, "pipeline", p.Name, "release", release, "stage", stage, "user", v.viewer.Name)
	if err := v.viewer.ApproveRelease(v.Context(), p, types.UID(v.PostFormValue("uid")), release, stage); err != nil {
		log.Warn("command failed", "error", err)
		return page{}, refusal{err}
	}
	log.Info("command given")
	return page{redirect: pipelinePath(p)}, nil
}
