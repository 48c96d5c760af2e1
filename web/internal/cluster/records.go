package cluster

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/perch-delivery/perch/config"
	"github.com/perch-delivery/perch/internal/kube/keys"
	"github.com/perch-delivery/perch/internal/ops/describe"
)

// changeTTL only bounds the memory of a dashboard that nobody uses. What a run changes is fixed at its start.
const changeTTL = 24 * time.Hour

// Record is a run in brief.
type Record struct {
	Namespace, Name, Policy string
	UID                     types.UID
	Started                 time.Time
	Phase                   config.Phase
	Why                     string
	Rehearsal               bool
	// Change is empty until AddChanges has filled it in.
	Change string
}

// records lists the runs of one policy, or without a name of all policies. It asks for the table that kubectl
// prints, since a whole run contains two pod templates and a timeline.
func (v *Viewer) records(ctx context.Context, namespace, policy string) ([]Record, error) {
	selector := keys.Policy
	if policy != "" {
		selector += "=" + policy
	}
	result := v.clientset.Discovery().RESTClient().Get().AbsPath("/apis", config.GroupVersion.String()).
		NamespaceIfScoped(namespace, namespace != "").Resource("rolloutruns").Param("labelSelector", selector).
		SetHeader("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").Do(ctx)
	body, err := result.Raw()
	if err != nil {
		return nil, result.Error()
	}
	var table struct {
		ColumnDefinitions []metav1.TableColumnDefinition
		Rows              []struct {
			Cells  []any
			Object metav1.PartialObjectMetadata
		}
	}
	if err := json.Unmarshal(body, &table); err != nil {
		return nil, err
	}
	records := make([]Record, len(table.Rows))
	for i, row := range table.Rows {
		cells := map[string]string{}
		for j, column := range table.ColumnDefinitions {
			cells[column.Name], _ = row.Cells[j].(string)
		}
		run := row.Object
		records[i] = Record{
			Namespace: run.Namespace, Name: run.Name, Policy: run.Labels[keys.Policy], UID: run.UID, Started: run.CreationTimestamp.Time,
			Phase: config.Phase(cells["Phase"]), Why: cells["Why"], Rehearsal: run.Labels[keys.Rehearsal] != "",
		}
	}
	return records, nil
}

// AddChanges fills in what each run changes. That takes the whole run, so each is read only once, whoever has listed it.
func (v *Viewer) AddChanges(ctx context.Context, records []Record) error {
	changes := v.own.changes
	runs, err := v.wholeRuns(ctx, slices.DeleteFunc(slices.Clone(records), func(r Record) bool {
		_, known := changes.Get(r.UID)
		return known
	}))
	for i := range runs {
		changes.Add(runs[i].UID, describe.ChangeOf(&runs[i]).String(), changeTTL)
	}
	for i := range records {
		if change, known := changes.Get(records[i].UID); known {
			records[i].Change = change.(string)
		}
	}
	return err
}
