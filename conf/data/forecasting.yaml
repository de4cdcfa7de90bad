type: forecasting
