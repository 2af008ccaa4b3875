{
global:
    cu[A-Z]*;
    nvml[A-Z]*;
    sim_control;
local:
    *;
};
