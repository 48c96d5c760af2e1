package main

import (
	"context"
	"errors"

	"github.com/perch-delivery/perch/config"
)

func (p *deliveryPlanner) planFolder(context.Context, *config.Delivery) (*config.DeliveryPlan, error) {
	_, err := ageKeys()
	return nil, errors.Join(err, errors.New("this build cannot plan a local folder"))
}
