"""The pin logic: input filters, quadrature decoding, PWM and step pulses."""
