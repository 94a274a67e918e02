// The C interface to the compiled core. The pins are packed into one input word and one output
// word, at the bit positions that compiler.py defines as macros.
#include "core.cpp"

using Core = cxxrtl_design::p_core;

extern "C" void *core_create() { return new Core; }

extern "C" void core_destroy(Core *core) { delete core; }

// Copy the field of `pins` that starts at bit `offset` to an input port.
template <size_t Bits>
static void set_input(cxxrtl::value<Bits> &port, uint64_t pins, int offset) {
    port.template set<uint32_t>(pins >> offset & ((1u << Bits) - 1));
}

// Apply the input word `pins`, evaluate one step, and return the output word.
extern "C" uint64_t core_step(Core *core, uint64_t pins) {
    set_input(core->p_rst, pins, RESET);
    set_input(core->p_sck, pins, SCK);
    set_input(core->p_cs__n, pins, CS_N);
    set_input(core->p_mosi, pins, MOSI);
    set_input(core->p_stop__loop, pins, STOP_LOOP);
    set_input(core->p_encoder__a, pins, ENCODER_A);
    set_input(core->p_encoder__b, pins, ENCODER_B);
    set_input(core->p_switch, pins, SWITCH);
    // No logic uses the core clock's falling edge, and skipping it halves the work.
    core->prev_p_clk.set<bool>(false);
    set_input(core->p_clk, pins, CLOCK);
    // The design has no combinational loop, so one pass settles everything except the outputs,
    // which lag by one call.
    core->eval();
    core->commit();
    return core->p_miso.get<uint64_t>() << MISO | core->p_enable.get<uint64_t>() << ENABLE |
           core->p_motor__a.get<uint64_t>() << MOTOR_A | core->p_motor__b.get<uint64_t>() << MOTOR_B;
}
